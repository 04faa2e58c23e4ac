// Builds a request from a prompt and flat options.
import { create } from "@bufbuild/protobuf";

import { refuse } from "./errors.js";
import { camelCase, type Fields, fill, isAbsent, isObject, mustBe } from "./fields.js";
import { type GenerateRequest, GenerateRequestSchema } from "./gen/shortlist/v1/shortlist_pb.js";
import { plainMessage } from "./messages.js";
import { CALL_OPTIONS, type CallOptions, checkCallOptions, known } from "./options.js";
import { schemaText } from "./schema.js";
import { inFull, OWN_FIELDS, PATHS } from "./shorthands.js";
import { onTask } from "./task.js";
import { toolsOf } from "./tools.js";

const KINDS = ["schema", "regex", "choices", "lark", "gbnf", "kbnf", "template", "tools"];
const NOT_FLAT = ["prompt", "text", "chat", "sampling", "constraint", "selection"];
const NAMES = [
  ...PATHS.keys(),
  ...["system", "raw", "tools", "toolChoice", "parallelToolCalls", "scorer"],
  ...CALL_OPTIONS,
];

/** Also gives the options from both arguments, in camelCase. Throws `ShortlistError`. */
export function buildRequest(
  prompt: unknown,
  beside: unknown,
): { request: GenerateRequest; options: CallOptions & Fields } {
  const [base, inside] = isObject(prompt) ? apart(prompt) : [{ prompt }, {}];
  if (!isObject(prompt) && typeof prompt !== "string" && !Array.isArray(prompt)) {
    refuse("prompt", mustBe("a string, an array of messages or a request", prompt));
  }
  const options = { ...known(inside, NAMES, refuse), ...known(beside, NAMES, refuse) };
  checkCallOptions(options);
  const own = fill(GenerateRequestSchema, create(GenerateRequestSchema), withPrompt(base, options));
  const request = onTask(options.task, own);
  setOptions(request, withTools(options));
  return { request, options };
}

/** A request object's own fields, and the flat options among them. */
function apart(request: Fields): [Fields, Fields] {
  const entries = Object.entries(request);
  // A request has no way to say `false`, which as a flat option overrides a task.
  const isOwn = ([key, value]: [string, unknown]) =>
    OWN_FIELDS.includes(camelCase(key)) && (value !== false || "$typeName" in request);
  const isNested = ([key]: [string, unknown]) => NOT_FLAT.includes(key) || key.startsWith("$");
  const base = Object.fromEntries(entries.filter(isNested));
  const own = known(Object.fromEntries(entries.filter(isOwn)), OWN_FIELDS, refuse);
  for (const [name, value] of Object.entries(own)) Object.assign(base, inFull(name, value));
  return [base, Object.fromEntries(entries.filter((entry) => !isOwn(entry) && !isNested(entry)))];
}

function withPrompt(base: Fields, { system, raw = false }: Fields): Fields {
  const { prompt } = base;
  if (typeof raw !== "boolean") refuse("raw", mustBe("true or false", raw));
  if (!isAbsent(system) && typeof system !== "string") refuse("system", mustBe("a string", system));
  if (typeof prompt !== "string" && !Array.isArray(prompt)) {
    if (raw || !isAbsent(system)) {
      refuse("prompt", "must be a string or an array of messages, for `raw` or `system` to apply");
    }
    return base;
  }
  if (raw) {
    if (!isAbsent(system)) refuse("system", "needs a chat, and the prompt is raw");
    return { ...base, prompt: { case: "text", value: prompt } };
  }
  const first = isAbsent(system) ? [] : [{ role: "system", content: system }];
  const rest = typeof prompt === "string" ? [{ role: "user", content: prompt }] : prompt;
  const messages = [...first, ...rest].map(plainMessage);
  return { ...base, prompt: { case: "chat", value: { messages } } };
}

/** With `tools` as the contract has them. Unless none may be called, they take the schema too. */
function withTools(options: Fields): Fields {
  const tools = toolsOf(options);
  if (tools.tools.length === 0) return { ...options, tools: undefined };
  const isUnused = tools.required || isAbsent(options.schema);
  const answerSchema = isUnused ? "" : schemaText(options.schema, "constraint.tools.answer_schema");
  return { ...options, schema: undefined, tools: { ...tools, answerSchema } };
}

function setOptions(request: GenerateRequest, options: Fields): void {
  const given = new Map(Object.entries(options).filter(([, value]) => !isAbsent(value)));
  const kinds = KINDS.filter((name) => given.has(name));
  if (kinds.length > 1) refuse("constraint", `takes one kind, not ${kinds.join(" and ")}`);
  if (given.has("slots") && !given.has("template")) refuse("slots", "needs a template");
  if (kinds.length === 0 && !request.constraint) {
    if ((options.describe ?? false) !== false) refuse("describe", "needs a constraint");
    given.delete("describe");
  }
  if (request.prompt.case !== "chat") {
    if ((options.continueFinalMessage ?? false) !== false) {
      refuse("continue_final_message", "needs a chat: a raw prompt is always continued");
    }
    given.delete("continueFinalMessage");
  }
  if (kinds.length > 0 && request.constraint) request.constraint.kind = { case: undefined };
  if (given.has("ranker") && request.selection) request.selection.ranker = undefined;
  if (options.reasoning === false) request.reasoning = undefined;
  if (options.tools) fill(GenerateRequestSchema, request, { constraint: { tools: options.tools } });
  for (const [name, value] of given) {
    if (PATHS.has(name)) fill(GenerateRequestSchema, request, inFull(name, value));
  }
}
