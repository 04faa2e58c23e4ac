// Compares what a `key` returns by value, where `===` and `Map` would go by identity.
import { types } from "node:util";

import { isObject, mustBe } from "./fields.js";

/**
 * A text that is equal for equal keys. Throws `TypeError`. Order counts in an array, but not in an
 * object, a `Map` or a `Set`. As in a `Set`, NaN equals itself and -0 equals 0.
 */
export function frozen(key: unknown): string {
  if (typeof key === "string") return JSON.stringify(key);
  if (typeof key === "bigint") return `${key}n`;
  if (typeof key === "function" || typeof key === "symbol") throw uncomparable(key);
  if (typeof key !== "object" || key === null) return String(key);
  if (Array.isArray(key) || types.isTypedArray(key)) return `[${itemsOf(key)}]`;
  if (types.isAnyArrayBuffer(key)) return frozen(new Uint8Array(key));
  if (types.isDate(key)) return `Date(${key.getTime()})`;
  if (types.isMap(key)) return `Map(${itemsOf(key).sort()})`;
  if (types.isSet(key)) return `Set(${itemsOf(key).sort()})`;
  const fields = Object.entries(key);
  const prototype = Object.getPrototypeOf(key);
  const isPlain = prototype === null || Object.getPrototypeOf(prototype) === null;
  if (isPlain) return `{${itemsOf(fields).sort()}}`;
  // An instance may keep its value in private fields, as a URL does.
  const { name } = key.constructor;
  if ("toJSON" in key && typeof key.toJSON === "function") return `${name}(${frozen(key.toJSON())})`;
  if (!isObject(key) || fields.length === 0) throw uncomparable(key);
  return `${name}{${itemsOf(fields).sort()}}`;
}

function itemsOf(items: Iterable<unknown>): string[] {
  return Array.from(items, frozen);
}

function uncomparable(key: unknown): TypeError {
  return new TypeError(`the key's result ${mustBe("data that compares by value", key)}`);
}
