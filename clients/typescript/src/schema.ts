// Turns the `schema` option into a JSON Schema, and validates answers with it.
import { refuse, Rejected } from "./errors.js";
import { isObject, mustBe } from "./fields.js";

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Outcome<Value> =
  | { readonly value: Value; readonly issues?: undefined }
  | { readonly issues: readonly Issue[] };

/** The parts of Standard Schema and Standard JSON Schema that are used. Zod 4.2 has both. */
interface StandardSchema<Value = unknown> {
  readonly "~standard": {
    readonly vendor: string;
    readonly validate: (value: unknown) => Outcome<Value> | Promise<Outcome<Value>>;
    readonly jsonSchema?: { readonly input: (options: { target: "draft-2020-12" }) => unknown };
  };
}

/** A Zod schema or another Standard Schema, or a JSON Schema as an object or as text. */
export type Schema<Value = unknown> =
  | StandardSchema<Value>
  | (object & { readonly "~standard"?: never })
  | Readonly<Record<string, unknown> & { "~standard"?: never }>
  | string;

/** Gives the JSON Schema of the input, since the model writes before any transform or default. */
export function schemaText(schema: unknown, field: string): string {
  if (typeof schema === "string") return schema;
  if (!isStandard(schema)) {
    const isJson = isObject(schema) || typeof schema === "boolean";
    if (!isJson) refuse(field, mustBe("a Zod schema or a JSON Schema", schema));
    return jsonText(schema, field, onlyPlain);
  }
  const { vendor, jsonSchema } = schema["~standard"];
  if (!jsonSchema) {
    const remedy = "use Zod 4.2 or later, with z.toJSONSchema() around a schema of zod/mini";
    refuse(field, `is a ${vendor} schema that cannot give its JSON Schema: ${remedy}`);
  }
  try {
    return JSON.stringify(jsonSchema.input({ target: "draft-2020-12" }), withoutNullBounds);
  } catch (error) {
    refuse(field, `has no JSON Schema: ${(error as Error).message}`, error);
  }
}

export function jsonText(value: unknown, field: string, replacer?: typeof onlyPlain): string {
  let text: string | undefined;
  try {
    text = JSON.stringify(value, replacer);
  } catch (error) {
    refuse(field, `is not JSON: ${(error as Error).message}`, error);
  }
  return text ?? refuse(field, mustBe("JSON", value));
}

/** Parses and validates an answer. Throws `Rejected`, or whatever the schema's code throws. */
export async function parsed(text: string, schema: unknown): Promise<unknown> {
  if (!isStandard(schema)) return JSON.parse(text);
  const outcome = await schema["~standard"].validate(JSON.parse(text));
  if (outcome.issues) throw new Rejected(outcome.issues.map(described).join("; "));
  return outcome.value;
}

export function isStandard(schema: unknown): schema is StandardSchema {
  return Object(schema) === schema && "~standard" in (schema as object);
}

/** Drops the `null` that Zod writes for an infinite bound. */
function withoutNullBounds(key: string, node: unknown): unknown {
  const isBound = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"].includes(key);
  return isBound && node === null ? undefined : finite(node);
}

/** Drops NaN and the infinities, which JSON lacks. An infinite bound bounds nothing anyway. */
function finite(node: unknown): unknown {
  const fits = (value: unknown) => typeof value !== "number" || Number.isFinite(value);
  if (Array.isArray(node)) return node.filter(fits);
  if (isObject(node) && !fits(node.const)) return { not: {} };
  return fits(node) ? node : undefined;
}

/** Refuses a library's object, whose insides would pass for a schema that allows anything. */
function onlyPlain(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const own = this[key];
  const prototype = isObject(own) ? Object.getPrototypeOf(own) : null;
  const isInstance = prototype !== null && Object.getPrototypeOf(prototype) !== null;
  if (isInstance || typeof own === "function" || own instanceof RegExp) {
    const name = (own as object).constructor.name;
    throw new TypeError(`${key || "it"} is a ${name}; give plain JSON Schema, or one Zod 4 schema`);
  }
  return finite(value);
}

function described({ message, path = [] }: Issue): string {
  const pointer = path.map((step) => `/${String(typeof step === "object" ? step.key : step)}`);
  return pointer.length > 0 ? `${pointer.join("")}: ${message}` : message;
}
