import type { ChannelOptions } from "@grpc/grpc-js";

import type { Scorer } from "./scorer.js";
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

export interface RankOptions<Value = unknown> extends CallOptions {
  /** Ranks the valid answers by their values. It is called once for each different text. */
  scorer?: Scorer<Value> | undefined;
}
