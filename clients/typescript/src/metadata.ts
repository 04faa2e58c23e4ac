import { createHash } from "node:crypto";

import { Metadata } from "@grpc/grpc-js";

import type { ClientOptions } from "./options.js";

const PREFIX_KEY = "x-shortlist-prefix";
const KEY = /^[\w.-]+$/;
const PRINTABLE = /^[ -~]*$/;
// What gRPC, HTTP/2 or this client sets or forbids, and the keys of binary values.
const RESERVED = new RegExp(
  "^(grpc-.*|.*-bin|content-(type|length)|te|user-agent|host|(proxy-)?connection|keep-alive" +
    `|transfer-encoding|upgrade|http2-settings|${PREFIX_KEY})$`,
  "i",
);

/** What goes with every call. grpc-js would refuse some of it too, but quote the secret value. */
export function fixedMetadata({ token = "", metadata = {} }: ClientOptions): Metadata {
  // A Map or a grpc.Metadata has no entries of its own, and would send nothing.
  if (![Object.prototype, null].includes(Object.getPrototypeOf(metadata))) {
    throw new TypeError("metadata must be a plain object");
  }
  const fixed = new Metadata();
  for (const [key, value] of Object.entries(metadata)) {
    const problem = problemOf(key, value);
    if (problem) throw new TypeError(`metadata key ${JSON.stringify(key)} ${problem}`);
    fixed.set(key, value);
  }
  if (!PRINTABLE.test(token)) {
    throw new TypeError("token must be printable ASCII, with no line break");
  }
  if (token) {
    if (fixed.get("authorization").length > 0) {
      throw new TypeError('metadata key "authorization" cannot be given beside a token');
    }
    fixed.set("authorization", `Bearer ${token}`);
  }
  return fixed;
}

export function withPrefix(fixed: Metadata, prefix: string | undefined): Metadata {
  const metadata = fixed.clone();
  if (prefix !== undefined) {
    const digest = createHash("sha256").update(prefix, "utf8").digest("hex");
    metadata.set(PREFIX_KEY, digest.slice(0, 16));
  }
  return metadata;
}

function problemOf(key: string, value: unknown): string | undefined {
  if (!KEY.test(key)) return "must be ASCII letters, digits, '_', '.' or '-'";
  if (RESERVED.test(key)) return "is reserved";
  if (typeof value !== "string" || !PRINTABLE.test(value) || value !== value.trim()) {
    return "needs a value of printable ASCII, with no space at either end";
  }
  return undefined;
}
