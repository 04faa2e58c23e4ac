// Builds a request from a prompt and flat options.
import { create } from "@bufbuild/protobuf";

import { refuse } from "./errors.js";
import { camelCase, type Fields, fill, isAbsent, isObject, mustBe } from "./fields.js";
import {
  type GenerateRequest,
  GenerateRequestSchema,
  SamplingSchema,
  SelectionMethodSchema,
  SelectionSchema,
} from "./gen/shortlist/v1/shortlist_pb.js";
import { CALL_OPTIONS, type CallOptions, checkCallOptions, givenOptions } from "./options.js";
import { jsonText, schemaText } from "./schema.js";
import { mergedWithTask } from "./task.js";
import { toolsOf } from "./tools.js";

const KINDS = ["schema", "regex", "choices", "lark", "gbnf", "kbnf", "template", "tools"];
const NOT_FLAT = ["prompt", "text", "chat", "sampling", "constraint", "selection"];
/** The options that are fields of the request itself. */
const OWN_FIELDS = Object.keys(GenerateRequestSchema.field).filter((key) => !NOT_FLAT.includes(key));
/** The path to the field that each option sets. */
const PATHS = new Map<string, string[]>([
  ...under([], OWN_FIELDS),
  ...under(["sampling"], Object.keys(SamplingSchema.field)),
  ...under(["selection"], Object.keys(SelectionSchema.field)),
  ...under(["constraint"], ["regex", "choices", "lark", "gbnf", "kbnf", "describe"]),
  ...under(["chat"], ["continueFinalMessage", "date", "templateArguments"]),
  ["schema", ["constraint", "jsonSchema"]],
  ["template", ["constraint", "template", "format"]],
  ["slots", ["constraint", "template", "slots"]],
]);
export const OPTION_NAMES = [
  ...PATHS.keys(),
  ...["system", "raw", "tools", "toolChoice", "parallelToolCalls", "scorer", "key"],
  ...CALL_OPTIONS,
];
const IGNORED_MESSAGE_KEYS = ["annotations", "parsed"];
const IGNORED_IF_NULL = ["audio", "function_call"];
const TEXT_PARTS: unknown[] = ["text", "input_text", "output_text"];

/** Gives the request, and the options of both arguments in camelCase. Throws `ShortlistError`. */
export function buildRequest(
  prompt: unknown,
  beside: unknown,
): { request: GenerateRequest; options: CallOptions & Fields } {
  const [base, inside] = isObject(prompt) ? split(prompt) : [{ prompt }, {}];
  if (!isObject(prompt) && typeof prompt !== "string" && !Array.isArray(prompt)) {
    refuse("prompt", mustBe("a string, an array of messages or a request", prompt));
  }
  const given = (options: unknown) => givenOptions(options, OPTION_NAMES, refuse);
  const options = { ...given(inside), ...given(beside) };
  checkCallOptions(options);
  const own = fill(GenerateRequestSchema, create(GenerateRequestSchema), withPrompt(base, options));
  const request = mergedWithTask(options.task, own);
  setOptions(request, withTools(options));
  return { request, options };
}

/** Splits a request object into the request's own fields and the flat options among them. */
function split(request: Fields): [Fields, Fields] {
  const entries = Object.entries(request);
  // A request has no way to say `false`, which as a flat option overrides a task.
  const isOwn = ([key, value]: [string, unknown]) =>
    OWN_FIELDS.includes(camelCase(key)) && (value !== false || "$typeName" in request);
  const isNested = ([key]: [string, unknown]) => NOT_FLAT.includes(key) || key.startsWith("$");
  const base = Object.fromEntries(entries.filter(isNested));
  const own = givenOptions(Object.fromEntries(entries.filter(isOwn)), OWN_FIELDS, refuse);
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

/** Reshapes a message of OpenAI's for the proto, and refuses a part that is not text. */
function plainMessage(message: unknown, place: number): unknown {
  if (!isObject(message)) return message;
  const field = `chat.messages[${place}]`;
  const isKept = ([key, value]: [string, unknown]) =>
    !IGNORED_MESSAGE_KEYS.includes(key) && !(IGNORED_IF_NULL.includes(key) && isAbsent(value));
  const kept: Fields = Object.fromEntries(Object.entries(message).filter(isKept));
  const { refusal, reasoning_content: reasoning, ...plain } = kept;
  if (reasoning && !plain.reasoning) plain.reasoning = reasoning;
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

/** Unwraps a call of OpenAI's, and writes its arguments as JSON if they are an object. */
function plainCall(call: unknown, field: string): unknown {
  if (!isObject(call) || (call.type ?? "function") !== "function") return call;
  const { type, function: inner, ...outer } = call;
  if (!isAbsent(inner) && !isObject(inner)) refuse(field, mustBe("a call", inner));
  const own = { ...outer, ...inner };
  return isObject(own.arguments) ? { ...own, arguments: jsonText(own.arguments, field) } : own;
}

/** Rewrites `tools` as the proto has them, and moves the schema in if any may be called. */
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
    for (const name of ["date", "template_arguments"]) {
      if (options[camelCase(name)]) refuse(name, "needs a chat: a raw prompt has no chat template");
      given.delete(camelCase(name));
    }
  }
  if (kinds.length > 0 && request.constraint) request.constraint.kind = { case: undefined };
  if (given.has("ranker") && request.selection) request.selection.ranker = undefined;
  if (options.reasoning === false) request.reasoning = undefined;
  if (options.tools) fill(GenerateRequestSchema, request, { constraint: { tools: options.tools } });
  for (const [name, value] of given) {
    if (PATHS.has(name)) fill(GenerateRequestSchema, request, inFull(name, value));
  }
}

/** Gives the part of a request that a flat option stands for. */
function inFull(name: string, value: unknown): Fields {
  const nest = (inner: unknown, key: string) => ({ [key]: inner });
  return PATHS.get(name)?.reduceRight(nest, spelledOut(name, value)) as Fields;
}

function under(parents: string[], names: string[]): [string, string[]][] {
  return names.map((name) => [name, [...parents, name]]);
}

/** Spells an option's shorthand as the proto does. */
function spelledOut(name: string, value: unknown): unknown {
  switch (name) {
    case "schema":
      return schemaText(value, "constraint.json_schema");
    case "templateArguments":
      if (typeof value === "string") return value;
      if (isObject(value)) return jsonText(value, "chat.template_arguments");
      return refuse("chat.template_arguments", mustBe("an object", value));
    case "stop":
    case "checks":
      return typeof value === "string" ? [value] : value;
    case "escalate":
      return typeof value === "string" ? { model: value } : value;
    case "reasoning":
      if (typeof value === "boolean") return value ? {} : undefined;
      if (typeof value === "number") return { maxTokens: value };
      return isObject(value) ? value : refuse(name, mustBe("true, false or a number", value));
    case "method":
      return typeof value === "string" ? methodNamed(value) : value;
    case "choices":
      return choicesOf(value);
    case "slots":
      if (!isObject(value)) return value;
      return Object.fromEntries(Object.entries(value).map(([key, slot]) => [key, slotOf(slot)]));
    case "examples":
      return Array.isArray(value) ? value.map(exampleOf) : value;
    default:
      return value;
  }
}

function methodNamed(name: string): number {
  const { values } = SelectionMethodSchema;
  const found = values.find((each) => each.localName === name.toUpperCase().replaceAll("-", "_"));
  const known = values.slice(1).map((each) => each.localName.toLowerCase());
  const problem = `is ${JSON.stringify(name)}; it must be one of ${known.join(", ")}`;
  return found?.number ?? refuse("selection.method", problem);
}

function choicesOf(choices: unknown): Fields {
  if (!isObject(choices)) return { options: choices };
  const meanings = Object.entries(choices).filter(([, meaning]) => !isAbsent(meaning));
  return { options: Object.keys(choices), descriptions: Object.fromEntries(meanings) };
}

function slotOf(slot: unknown): unknown {
  if (typeof slot === "string") return { [slot]: {} };
  if (!isObject(slot) || isAbsent(slot.choices)) return slot;
  const isInFull = isObject(slot.choices) && Array.isArray(slot.choices.options);
  return isInFull ? slot : { ...slot, choices: choicesOf(slot.choices) };
}

function exampleOf(given: unknown, place: number): Fields {
  const isPair = Array.isArray(given) && given.length === 2;
  const example = isPair ? { input: given[0], output: given[1] } : given;
  if (!isObject(example) || typeof example.input !== "string" || example.output === undefined) {
    refuse(`examples[${place}]`, "must have an `input`, which is a string, and an `output`");
  }
  const { output } = example;
  if (typeof output === "string") return example;
  return { ...example, output: jsonText(output, `examples[${place}].output`) };
}
