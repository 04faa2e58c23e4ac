// Turns the options `tools` and `toolChoice` into the proto's Tools.
import { refuse } from "./errors.js";
import { type Fields, isAbsent, isObject, mustBe } from "./fields.js";
import { type Schema, schemaText } from "./schema.js";

interface ToolFunction {
  name: string;
  description?: string | undefined;
  /** The schema of the object of its arguments. By default the tool takes none. */
  parameters?: Schema | undefined;
}

/** A function, bare or as OpenAI wraps it. `parameters` may be `inputSchema` or `input_schema`. */
export type Tool = ToolFunction | { type: "function"; function: ToolFunction };

/** "auto", "required", "none", the name of the one tool to call, or one of OpenAI's objects. */
export type ToolChoice = string | Readonly<Record<string, unknown>>;

const SCHEMA_KEYS = ["parameters", "input_schema", "inputSchema"];
const IGNORED_KEYS = ["title", "strict", "cache_control", "annotations", "outputSchema", "_meta"];
const KEYS = new Set(["type", "name", "description", ...SCHEMA_KEYS, ...IGNORED_KEYS]);

/** Gives the fields of the proto's Tools, with only the tools that may be called. */
export function toolsOf({ tools = [], toolChoice = "auto", parallelToolCalls = false }: Fields) {
  if (!Array.isArray(tools)) refuse("tools", mustBe("an array", tools));
  if (typeof parallelToolCalls !== "boolean") {
    refuse("parallel_tool_calls", mustBe("true or false", parallelToolCalls));
  }
  const listed = tools.map((tool, place) => toolFields(tool, `tools[${place}]`));
  const all = listed.map(({ name }) => name);
  const { names = all, required, parallel = parallelToolCalls } = chosen(toolChoice);
  for (const name of names) {
    if (!all.includes(name)) refuse("tool_choice", `names "${name}", which is not one of the tools`);
  }
  if (required && names.length === 0) refuse("tool_choice", "needs a call, but there are no tools");
  return { tools: listed.filter(({ name }) => names.includes(name)), required, parallel };
}

/** Each tool's `parameters` as they were given, by its name. */
export function parametersOf(tools: unknown = []): Map<unknown, unknown> {
  return new Map((tools as Fields[]).map(unwrapped).map((tool) => [tool.name, schemaOf(tool)]));
}

function toolFields(tool: unknown, field: string) {
  if (!isObject(tool)) refuse(field, mustBe("an object with a name", tool));
  if ((tool.type ?? "function") !== "function") {
    refuse(field, `has the type ${String(tool.type)}; only functions are supported`);
  }
  const own = unwrapped(tool);
  const beside = own === tool ? [] : Object.keys(tool).filter((key) => key !== "function");
  const stray = [...beside, ...Object.keys(own)].find((key) => !KEYS.has(key));
  if (stray !== undefined) refuse(`${field}.${stray}`, "is not a field of a tool");
  const parameters = schemaText(schemaOf(own) ?? "", `${field}.parameters`);
  return { name: own.name, description: own.description, parameters };
}

function chosen(choice: unknown): { names?: unknown[]; required: boolean; parallel?: false } {
  if (choice === "auto" || choice === "required") return { required: choice === "required" };
  if (choice === "none") return { names: [], required: false };
  if (!isObject(choice) || choice.type !== "allowed_tools") {
    return { names: [nameIn(choice)], required: true, parallel: false };
  }
  const { mode, tools } = isObject(choice.allowed_tools) ? choice.allowed_tools : choice;
  if ((mode !== "auto" && mode !== "required") || !Array.isArray(tools)) {
    refuse("tool_choice", "needs `tools`, and a `mode` of auto or required");
  }
  return { names: tools.map(nameIn), required: mode === "required" };
}

function nameIn(choice: unknown): string {
  const name = isObject(choice) ? unwrapped(choice).name : choice;
  if (typeof name === "string") return name;
  refuse("tool_choice", "must be auto, required, none, or name a function");
}

function unwrapped(outer: Fields): Fields {
  return isObject(outer.function) ? outer.function : outer;
}

function schemaOf(tool: Fields): unknown {
  return SCHEMA_KEYS.map((key) => tool[key]).find((schema) => !isAbsent(schema));
}
