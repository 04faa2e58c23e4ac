// Parses an answer that is still being written.

const WHOLE_ESCAPES = /^(?:[^\\]+|\\[^u]|\\u(?:(?!d[89a-f])\w{4}|d[89ab]\w\w\\ud[c-f]\w\w))*/i;
const TOKEN = /"(?:[^"\\]+|\\.)*("?)|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null|[{}[\],:]/g;
const IN_FORMAT = /\{\{|\}\}|\{[^{}]*\}|[^{}]+/g;

/**
 * Cuts the text back to its last value, and closes what is open. Undefined if no value has begun.
 * The package partial-json would trim an unfinished string, and lose what follows `[ ]`.
 */
export function jsonSoFar(unfinished: string): unknown {
  const text = WHOLE_ESCAPES.exec(unfinished)?.[0] ?? "";
  let [kept, quote, closers, isKey] = [0, "", "", false];
  for (const { 0: token, 1: closingQuote, index } of text.matchAll(TOKEN)) {
    if (token === "," || token === ":") {
      isKey = token === "," && closers.startsWith("}");
      continue;
    }
    if (token === "{" || token === "[") closers = (token === "{" ? "}" : "]") + closers;
    else if (token === "}" || token === "]") closers = closers.slice(1);
    else if (isKey) continue;
    kept = index + token.length;
    quote = closingQuote === "" ? '"' : "";
    isKey = token === "{";
  }
  try {
    return JSON.parse(text.slice(0, kept) + quote + closers);
  } catch {
    return undefined;
  }
}

/** Splits at the first match of each literal. Slots with none between them are left out. */
export function slotsSoFar(format: string, text: string): Record<string, string> {
  const { opening, slots } = partsOf(format);
  if (!text.startsWith(opening)) return {};
  const values: [string, string][] = [];
  let rest = text.slice(opening.length);
  for (const [place, { name, after }] of slots.entries()) {
    const isLast = place === slots.length - 1;
    if (after === "" && !isLast) continue;
    const end = isLast ? -1 : rest.indexOf(after);
    const value = end < 0 ? withoutStartOf(after, rest) : rest.slice(0, end);
    if (slots[place - 1]?.after !== "") values.push([name, value]);
    if (end < 0) break;
    rest = rest.slice(end + after.length);
  }
  return Object.fromEntries(values);
}

function withoutStartOf(literal: string, text: string): string {
  let held = literal.length;
  while (!text.endsWith(literal.slice(0, held))) held--;
  return text.slice(0, text.length - held);
}

/** The literal that comes first, and each slot with the one that follows it. */
function partsOf(format: string) {
  const first = { name: "", after: "" };
  const slots: (typeof first)[] = [];
  for (const part of format.match(IN_FORMAT) ?? []) {
    const last = slots.at(-1) ?? first;
    if (part === "{{" || part === "}}") last.after += part[0];
    else if (part.startsWith("{")) slots.push({ name: part.slice(1, -1), after: "" });
    else last.after += part;
  }
  return { opening: first.after, slots };
}
