// Messages as OpenAI writes them, in the shape of the contract's Message.
import { refuse } from "./errors.js";
import { type Fields, isAbsent, isObject, mustBe } from "./fields.js";
import { jsonText } from "./schema.js";

const NOT_FOR_THE_MODEL = ["annotations", "parsed", "reasoning", "reasoning_content"];
const UNSUPPORTED_UNLESS_NULL = ["audio", "function_call"];
const TEXT_PARTS: unknown[] = ["text", "input_text", "output_text"];

/** Refuses a part that is not text. Any other fault is left for the caller to find. */
export function plainMessage(message: unknown, place: number): unknown {
  if (!isObject(message)) return message;
  const field = `chat.messages[${place}]`;
  const isKept = ([key, value]: [string, unknown]) =>
    !NOT_FOR_THE_MODEL.includes(key) && !(UNSUPPORTED_UNLESS_NULL.includes(key) && isAbsent(value));
  const { refusal, ...plain }: Fields = Object.fromEntries(Object.entries(message).filter(isKept));
  if (plain.role === "developer") plain.role = "system";
  if (refusal && (plain.content ?? "") === "") plain.content = refusal;
  if (Array.isArray(plain.content) && plain.content.length > 0) {
    plain.content = plain.content.map((part) => textOf(part, `${field}.content`)).join("\n");
  }
  const key = "tool_calls" in plain ? "tool_calls" : "toolCalls";
  const calls = plain[key];
  if (Array.isArray(calls)) plain[key] = calls.map((call) => plainCall(call, `${field}.tool_calls`));
  return plain;
}

function textOf(part: unknown, field: string): string {
  const { type, text, refusal } = isObject(part) ? part : ({} as Fields);
  if (TEXT_PARTS.includes(type) && typeof text === "string") return text;
  if (type === "refusal" && typeof refusal === "string") return refusal;
  if (typeof type === "string" && !type.endsWith("text")) {
    refuse(field, `has a part of type ${type}; only text is supported`);
  }
  refuse(field, 'must be a string, or parts such as { type: "text", text: "..." }');
}

/** Its arguments need not be text. */
function plainCall(call: unknown, field: string): unknown {
  if (!isObject(call) || (call.type ?? "function") !== "function") return call;
  const { type, function: inner, ...outer } = call;
  if (!isAbsent(inner) && !isObject(inner)) refuse(field, mustBe("a call", inner));
  const own = { ...outer, ...inner };
  return isObject(own.arguments) ? { ...own, arguments: jsonText(own.arguments, field) } : own;
}
