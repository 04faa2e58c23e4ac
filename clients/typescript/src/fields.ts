// Copies a caller's object into a message, and refuses wrong types and unknown keys by name.
// protobuf-es itself would silently drop a key that it does not know.
import { type DescField, type DescMessage, type MessageShape, ScalarType } from "@bufbuild/protobuf";
import { reflect, type ReflectMessage } from "@bufbuild/protobuf/reflect";

import { refuse } from "./errors.js";

export type Fields = Record<string, unknown>;

const WHOLE_NUMBERS: Partial<Record<ScalarType, [number, number]>> = {
  [ScalarType.INT32]: [-(2 ** 31), 2 ** 31 - 1],
  [ScalarType.UINT32]: [0, 2 ** 32 - 1],
};

export function isObject(value: unknown): value is Fields {
  return Object.prototype.toString.call(value) === "[object Object]";
}

export function isAbsent(value: unknown): value is null | undefined {
  return value === undefined || value === null;
}

export function mustBe(wanted: string, value: unknown): string {
  const kind = typeof value === "object" ? (value?.constructor?.name ?? "object") : typeof value;
  return `must be ${wanted}, not ${value === null ? "null" : kind}`;
}

export function camelCase(key: string): string {
  return key.replace(/(?<=[a-z])_([a-z])/g, (_, letter: string) => letter.toUpperCase());
}

/**
 * Writes `given` over the message: a list or a map replaces the one there, and a message merges.
 * `given` may be in protobuf-es's shape, or in that of protobuf's JSON.
 */
export function fill<Desc extends DescMessage>(
  schema: Desc,
  message: MessageShape<Desc>,
  given: Fields,
): MessageShape<Desc> {
  fillMessage(reflect(schema, message, false), given, "");
  return message;
}

function fillMessage(message: ReflectMessage, given: unknown, path: string): ReflectMessage {
  if (!isObject(given)) refuse(path, mustBe("an object", given));
  const seen = new Map<string, string>();
  for (const [key, written] of Object.entries(given)) {
    if (key === "$typeName") continue;
    if (key === "$unknown") {
      message.setUnknown(written as Parameters<ReflectMessage["setUnknown"]>[0]);
      continue;
    }
    const [field, value] = fieldOf(message.desc, key, written, path);
    if (field === undefined || isAbsent(value)) continue;
    const place = (field.oneof ?? field).name;
    if (seen.has(place)) refuse(inside(path, key), `cannot go with ${seen.get(place)}`);
    seen.set(place, key);
    fillField(message, field, value, inside(path, field.name));
  }
  return message;
}

/** Finds the field and the value of a key. A oneof is `{ case, value }`, and may have no field. */
function fieldOf(
  { fields, oneofs }: DescMessage,
  key: string,
  value: unknown,
  path: string,
): [DescField | undefined, unknown] {
  const named = (name: unknown) => (each: { name: string; localName: string }) =>
    each.localName === name || each.name === name;
  const [field, oneof, place] = [fields.find(named(key)), oneofs.find(named(key)), inside(path, key)];
  if (field) return [field, value];
  if (!oneof) refuse(place, `is not a field; there are ${namesOf(fields) || "none"}`);
  if (isAbsent(value)) return [undefined, undefined];
  if (!isObject(value)) refuse(place, mustBe("{ case, value }", value));
  const stray = Object.keys(value).find((each) => each !== "case" && each !== "value");
  if (stray !== undefined) refuse(inside(place, stray), "is not a field; there are case, value");
  if (isAbsent(value.case) && isAbsent(value.value)) return [undefined, undefined];
  const chosen = oneof.fields.find(named(value.case));
  if (!chosen) refuse(`${place}.case`, `must be one of ${namesOf(oneof.fields)}`);
  if (isAbsent(value.value)) refuse(`${place}.value`, "is missing");
  return [chosen, value.value];
}

function fillField(message: ReflectMessage, field: DescField, value: unknown, path: string): void {
  if (field.fieldKind === "message") {
    message.set(field, fillMessage(message.get(field), value, path));
  } else if (field.fieldKind === "list") {
    if (!Array.isArray(value)) refuse(path, mustBe("an array", value));
    message.clear(field);
    for (const [at, each] of value.entries()) {
      message.get(field).add(converted(field, each, `${path}[${at}]`));
    }
  } else if (field.fieldKind === "map") {
    if (!isObject(value)) refuse(path, mustBe("an object", value));
    message.clear(field);
    for (const [key, each] of Object.entries(value)) {
      message.get(field).set(key, converted(field, each, `${path}[${JSON.stringify(key)}]`));
    }
  } else {
    message.set(field, converted(field, value, path));
  }
}

function converted(field: DescField, value: unknown, path: string): unknown {
  if (field.message) return fillMessage(reflect(field.message, undefined, false), value, path);
  if (field.enum) {
    // An unknown number may be a value that a newer server knows.
    if (Number.isInteger(value)) return value;
    const found = field.enum.values.find(({ name }) => name === value);
    return found?.number ?? refuse(path, `must be a value of ${field.enum.name}`);
  }
  if (field.scalar === ScalarType.STRING) {
    return typeof value === "string" ? value : refuse(path, mustBe("a string", value));
  }
  if (field.scalar === ScalarType.BOOL) {
    return typeof value === "boolean" ? value : refuse(path, mustBe("true or false", value));
  }
  // As in protobuf's JSON, a number may be quoted.
  const isQuoted = typeof value === "string" && /^-?\d+(\.\d+)?(e[+-]?\d+)?$/i.test(value);
  const number = isQuoted ? Number(value) : value;
  if (typeof number !== "number") refuse(path, mustBe("a number", value));
  const range = field.scalar && WHOLE_NUMBERS[field.scalar];
  if (range && !(Number.isInteger(number) && number >= range[0] && number <= range[1])) {
    refuse(path, `is ${number}; it must be a whole number from ${range.join(" to ")}`);
  }
  return number;
}

function inside(path: string, key: string): string {
  return path ? `${path}.${key}` : key;
}

function namesOf(fields: readonly DescField[]): string {
  return fields.map((field) => field.localName).join(", ");
}
