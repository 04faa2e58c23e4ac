import { isMessage } from "@bufbuild/protobuf";
import type { ChannelOptions } from "@grpc/grpc-js";

import { refuse } from "./errors.js";
import { camelCase, type Fields, isAbsent, isObject, mustBe } from "./fields.js";
import type { Task } from "./task.js";

export interface ClientOptions {
  /** A bearer token, sent with every call unless empty. Without `tls` it travels in the clear. */
  token?: string | undefined;
  /** `true` connects over TLS and trusts Node's root certificates. Default: no TLS. */
  tls?: boolean | TlsOptions | undefined;
  /** How many times a call is repeated once every address is UNAVAILABLE. Default 5. */
  retries?: number | undefined;
  /** Sent with every call. Values are printable ASCII. */
  metadata?: Readonly<Record<string, string>> | undefined;
  /** grpc-js's options, which override this client's own. */
  channelOptions?: ChannelOptions | undefined;
}

/** Each value is the content of a PEM file, as in `node:tls`. */
export interface TlsOptions {
  /** The authority to trust, in place of Node's root certificates. */
  ca?: string | Uint8Array | undefined;
  /** The client's certificate, for mutual TLS. Needs `key`. */
  cert?: string | Uint8Array | undefined;
  /** The private key of `cert`. */
  key?: string | Uint8Array | undefined;
}

export interface CallOptions {
  /** Aborting it ends the call with CANCELLED. */
  signal?: AbortSignal | undefined;
  /** Ends the call with DEADLINE_EXCEEDED. Covers all retries, and a whole stream. Default: none. */
  timeoutMs?: number | undefined;
  /**
   * Lets a proxy send calls with the same key, such as a system prompt, to the replica that has it
   * cached. Any text is legal, and only a hash of it is sent.
   */
  prefix?: string | undefined;
  /** From `loadTask`. Its options, examples and ranker hold, unless the request has its own. */
  task?: Task | undefined;
}

type Fail = (name: string, problem: string) => never;
type Kinds<Options> = Record<keyof Options, [wanted: string, test: (value: unknown) => boolean]>;

const isString = (value: unknown) => typeof value === "string";
const isNumber = (value: unknown) => typeof value === "number";
const isPem = (value: unknown) => isString(value) || value instanceof Uint8Array;

const CLIENT: Kinds<ClientOptions> = {
  token: ["a string", isString],
  tls: ["true, false or an object", (value) => typeof value === "boolean" || isObject(value)],
  retries: ["a number", isNumber],
  metadata: ["a plain object", isObject],
  channelOptions: ["an object", isObject],
};
const TLS: Kinds<TlsOptions> = {
  ca: ["a string or bytes", isPem],
  cert: ["a string or bytes", isPem],
  key: ["a string or bytes", isPem],
};
const CALL: Kinds<CallOptions> = {
  signal: ["an AbortSignal", (value) => "aborted" in Object(value)],
  timeoutMs: ["a number", isNumber],
  prefix: ["a string", isString],
  task: ["what loadTask gives", (value) => isObject(value) && isMessage(value.request)],
};

export const CALL_OPTIONS = Object.keys(CALL);

/** Those that are neither `undefined` nor `null`, in camelCase. Any other than `names` fails. */
export function known(options: unknown, names: readonly string[], fail: Fail): Fields {
  if (!isObject(options)) fail("options", mustBe("an object", options));
  const given: Fields = {};
  for (const [key, value] of Object.entries(options)) {
    const name = camelCase(key);
    if (!names.includes(name)) fail(key, "is not an option");
    if (isAbsent(value)) continue;
    if (name in given) fail(key, "is given in two spellings");
    given[name] = value;
  }
  return given;
}

/** Throws `TypeError`. */
export function clientOptions(options: unknown): ClientOptions {
  const failing = (path: string) => (name: string, problem: string) => {
    throw new TypeError(`${path}${name} ${problem}`);
  };
  const given = known(options, Object.keys(CLIENT), failing(""));
  checkKinds(given, CLIENT, failing(""));
  if (isObject(given.tls)) {
    checkKinds(known(given.tls, Object.keys(TLS), failing("tls.")), TLS, failing("tls."));
  }
  return given;
}

export function checkCallOptions(given: Fields): asserts given is Fields & CallOptions {
  checkKinds(given, CALL, refuse);
}

function checkKinds(given: Fields, kinds: Kinds<Fields>, fail: Fail): void {
  for (const [name, [wanted, test]] of Object.entries(kinds)) {
    if (name in given && !test(given[name])) fail(name, mustBe(wanted, given[name]));
  }
}
