// Connects to the servers of an address, chooses one for each call, and retries.
//
// Each entry of the address has a gRPC channel of its own. gRPC resolves the entry's name, balances
// over its records and reconnects. Moving between entries and retrying are done here, because
// gRPC's retry policy cannot give the behaviour that docs/clients.md describes.
import { createHash, randomInt } from "node:crypto";
import { BlockList, isIP } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import type { DescMessage, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";

import { fromStatus, ShortlistError } from "./errors.js";
import { ShortlistService } from "./gen/shortlist/v1/shortlist_pb.js";
import type { CallOptions, ClientOptions } from "./options.js";

type Method<I, O> = { name: string; input: I; output: O };
type Messages<T> = AsyncGenerator<T, void, undefined>;
type Signal = AbortSignal | undefined;

const { CONNECTING, IDLE, READY } = grpc.connectivityState;
const POLL_MS = 5;
const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 2000;
// On a timeout too long for gRPC's header, grpc-js throws where no caller can catch it.
const MAX_TIMEOUT_MS = 1e14;
// gRPC core's name for the time that connecting may take. grpc-js itself would wait for ever.
const CONNECT_TIMEOUT = "grpc.min_reconnect_backoff_ms";

const DEFAULT_OPTIONS: grpc.ChannelOptions = {
  "grpc.max_receive_message_length": -1,
  // Calls fail at once while gRPC waits to reconnect. Its default wait, 1 s growing to 2 min, would
  // spend every retry on a server that is already back.
  "grpc.initial_reconnect_backoff_ms": FIRST_BACKOFF_MS,
  "grpc.max_reconnect_backoff_ms": 1000,
  [CONNECT_TIMEOUT]: 20_000,
  "grpc.service_config": JSON.stringify({ loadBalancingConfig: [{ round_robin: {} }] }),
  // A server with gRPC's defaults, such as Ray's proxy, hangs up at the fourth ping in one silence,
  // so pings must not be more frequent than this.
  "grpc.keepalive_time_ms": 60_000,
  "grpc.keepalive_timeout_ms": 20_000,
};

const SOCKET_SCHEME = /^unix(-abstract)?:/;
const HOST_SCHEME = /^(dns|ipv4|ipv6):(\/\/[^/]*\/)?/;
const LOCAL = new BlockList();
LOCAL.addSubnet("127.0.0.0", 8);
LOCAL.addAddress("0.0.0.0");
LOCAL.addSubnet("::", 127, "ipv6"); // :: and ::1

const PREFIX_KEY = "x-shortlist-prefix";
const PRINTABLE = /^[ -~]*$/;
// Keys that gRPC, HTTP/2 or this client sets or forbids, and the keys of binary values.
const RESERVED_KEY = new RegExp(
  "^(grpc-.*|.*-bin|content-(type|length)|te|user-agent|host|(proxy-)?connection|keep-alive" +
    `|transfer-encoding|upgrade|http2-settings|${PREFIX_KEY})$`,
  "i",
);

/** Carries protobuf-es messages over grpc-js channels. */
export class Transport {
  readonly #channels: Channel[];
  readonly #metadata: grpc.Metadata;
  readonly #retries: number;
  #turn: number;

  constructor(address: string, options: ClientOptions) {
    const { retries = 5 } = options;
    if (!Number.isInteger(retries) || retries < 0) {
      throw new RangeError(`retries must be a whole number, at least 0, got ${retries}`);
    }
    this.#retries = retries;
    this.#metadata = fixedMetadata(options);
    this.#channels = targetsOf(address).map((target) => new Channel(target, options));
    // A random start spreads out programs that make one call each.
    this.#turn = randomInt(this.#channels.length);
  }

  async unary<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    options: CallOptions,
  ): Promise<MessageShape<O>> {
    // On the wire a unary call is a stream of one message, which counts only once OK follows it.
    return this.#call(method, request, options, async (messages) => {
      const responses: MessageShape<O>[] = [];
      for await (const response of messages) responses.push(response);
      if (responses.length === 1) return responses[0]!;
      throw new ShortlistError("INTERNAL", `expected 1 response, got ${responses.length}`);
    });
  }

  async *stream<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    options: CallOptions,
  ): Messages<MessageShape<O>> {
    // Only the first message is retried: a later restart would repeat what the caller has seen.
    const { first, rest } = await this.#call(method, request, options, async (messages) => ({
      first: await messages.next(),
      rest: messages,
    }));
    try {
      if (!first.done) yield first.value;
      yield* rest;
    } finally {
      await rest.return();
    }
  }

  close(): void {
    for (const channel of this.#channels) channel.close();
  }

  /** Gives `read` the messages of each attempt. All attempts share one deadline. */
  #call<I extends DescMessage, O extends DescMessage, T>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    { signal, timeoutMs = Infinity, prefix }: CallOptions,
    read: (messages: Messages<MessageShape<O>>) => Promise<T>,
  ): Promise<T> {
    if (Number.isNaN(timeoutMs)) throw new RangeError("timeoutMs must be a number, got NaN");
    const deadline = timeoutMs > MAX_TIMEOUT_MS ? Infinity : Date.now() + timeoutMs;
    const path = `/${ShortlistService.typeName}/${method.name}`;
    const body = Buffer.from(toBinary(method.input, create(method.input, request)));
    const parse = (bytes: Buffer) => fromBinary(method.output, bytes);
    const metadata = this.#metadata.clone();
    if (prefix !== undefined) {
      metadata.set(PREFIX_KEY, createHash("sha256").update(prefix).digest("hex").slice(0, 16));
    }
    const start = (client: grpc.Client) =>
      client.makeServerStreamRequest(path, () => body, parse, body, metadata, { deadline });
    return this.#retry(deadline, signal, (client) => read(receive(start(client), signal)));
  }

  /** A round tries each entry once, for as long as they are UNAVAILABLE. A retry is a new round. */
  async #retry<T>(deadline: number, signal: Signal, attempt: (client: grpc.Client) => Promise<T>) {
    for (let retried = 0; ; retried++) {
      const [turn, untried] = [this.#turn++, new Set(this.#channels)];
      let cause: unknown;
      while (untried.size > 0) {
        const chosen = await choose([...untried], turn, deadline, signal);
        untried.delete(chosen);
        try {
          throwIfAborted(signal);
          return await attempt(chosen.client());
        } catch (error) {
          if (!(error instanceof ShortlistError && error.code === "UNAVAILABLE")) throw error;
          cause = error;
        }
      }
      if (retried === this.#retries) throw cause;
      // Jitter keeps the clients of a restarted server from all returning at once.
      const jitter = (1 + Math.random()) / 2;
      const backoff = Math.min(FIRST_BACKOFF_MS * 2 ** retried, MAX_BACKOFF_MS) * jitter;
      const left = Math.max(deadline - Date.now(), 0);
      await sleep(Math.min(backoff, left), null, { signal }).catch(() => throwIfAborted(signal));
      if (left <= backoff) {
        throw new ShortlistError("DEADLINE_EXCEEDED", "deadline exceeded between retries", { cause });
      }
    }
  }
}

/** A grpc-js channel to one entry, with a limit on the time that connecting may take. */
class Channel {
  readonly #target: string;
  readonly #client: grpc.Client;
  readonly #connectTimeoutMs: number;
  #connectingSince: number | undefined;
  #closed = false;

  constructor(target: string, { tls, channelOptions = {} }: ClientOptions) {
    const direct = isLocal(target) ? { "grpc.enable_http_proxy": 0 } : {};
    const given = Object.entries(channelOptions).filter(([, value]) => value !== undefined);
    const options = { ...DEFAULT_OPTIONS, ...direct, ...Object.fromEntries(given) };
    this.#target = target;
    this.#client = new grpc.Client(target, credentials(tls), options);
    this.#connectTimeoutMs = (options as grpc.ChannelOptions)[CONNECT_TIMEOUT];
  }

  /** Reads the channel's state, and starts to connect the channel if it is idle. */
  state(): "ready" | "connecting" | "timed out" | "failed" {
    if (this.#closed) throw new ShortlistError("CANCELLED", "the client is closed");
    const channel = this.#client.getChannel();
    const state = channel.getConnectivityState(true);
    if (state === READY) return "ready";
    if (state === IDLE) return "connecting";
    if (state !== CONNECTING) return "failed";
    if (this.#connectingSince === undefined) {
      this.#connectingSince = performance.now();
      channel.watchConnectivityState(state, Infinity, () => (this.#connectingSince = undefined));
    }
    const waited = performance.now() - this.#connectingSince;
    return waited < this.#connectTimeoutMs ? "connecting" : "timed out";
  }

  /** A channel that failed to connect still gives its client, whose call then reports why. */
  client(): grpc.Client {
    if (this.state() !== "timed out") return this.#client;
    const message = `${this.#target} did not answer within ${this.#connectTimeoutMs} ms`;
    throw new ShortlistError("UNAVAILABLE", message);
  }

  close(): void {
    this.#closed = true;
    this.#client.close();
  }
}

/** Prefers a connected channel, and waits while none is connected and one may yet be. */
async function choose(channels: Channel[], turn: number, deadline: number, signal: Signal) {
  for (; ; await sleep(POLL_MS)) {
    throwIfAborted(signal);
    const ready = channels.filter((channel) => channel.state() === "ready");
    if (ready.length > 0) return ready[turn % ready.length]!;
    const connecting = channels.some((channel) => channel.state() === "connecting");
    if (!connecting || Date.now() >= deadline) return channels[turn % channels.length]!;
  }
}

/** Yields the messages of one attempt, and cancels it on an abort or when the reader leaves. */
async function* receive<T>(call: grpc.ClientReadableStream<T>, signal: Signal): Messages<T> {
  const cancel = () => call.cancel();
  signal?.addEventListener("abort", cancel);
  // Cancelling emits an error after the reader has left. With no listener, it ends the process.
  call.on("error", () => {});
  try {
    for await (const message of call) {
      yield message;
      throwIfAborted(signal); // Otherwise the buffered messages would still arrive.
    }
  } catch (error) {
    throwIfAborted(signal);
    const failure = fromStatus(error as grpc.ServiceError);
    if (failure.code !== "CANCELLED") throw failure;
    // A stopping gRPC server cancels the calls that it has not yet taken up.
    throw new ShortlistError("UNAVAILABLE", "the server cancelled the call", { cause: error });
  } finally {
    signal?.removeEventListener("abort", cancel);
    cancel();
  }
}

function throwIfAborted(signal: Signal): void {
  if (!signal?.aborted) return;
  throw new ShortlistError("CANCELLED", "the call was aborted", { cause: signal.reason });
}

function credentials(tls: ClientOptions["tls"]): grpc.ChannelCredentials {
  if (!tls) return grpc.credentials.createInsecure();
  const pems = tls === true ? [] : [tls.ca, tls.key, tls.cert];
  const [ca, key, cert] = pems.map((pem) => (pem === undefined ? null : Buffer.from(pem)));
  return grpc.credentials.createSsl(ca, key, cert);
}

/** The metadata for every call. grpc-js checks it too, but its errors quote secret values. */
function fixedMetadata({ token = "", metadata = {} }: ClientOptions): grpc.Metadata {
  // A Map or a grpc.Metadata has no entries of its own, and would send nothing.
  if (![Object.prototype, null].includes(Object.getPrototypeOf(metadata))) {
    throw new TypeError("metadata must be a plain object");
  }
  const fixed = new grpc.Metadata();
  for (const [key, value] of Object.entries(metadata)) {
    const problem = metadataProblem(key, value, token);
    if (problem) throw new TypeError(`metadata key ${JSON.stringify(key)} ${problem}`);
    fixed.set(key, value);
  }
  if (!PRINTABLE.test(token)) {
    throw new TypeError("token must be printable ASCII, with no line break");
  }
  if (token) fixed.set("authorization", `Bearer ${token}`);
  return fixed;
}

function metadataProblem(key: string, value: unknown, token: string): string | undefined {
  if (!/^[\w.-]+$/.test(key)) return "must be ASCII letters, digits, '_', '.' or '-'";
  if (RESERVED_KEY.test(key)) return "is reserved";
  if (token && key.toLowerCase() === "authorization") return "cannot be given beside a token";
  if (typeof value === "string" && PRINTABLE.test(value) && value === value.trim()) return undefined;
  return "needs a value of printable ASCII, with no space at either end";
}

function targetsOf(address: string): string[] {
  // In these schemes of gRPC's, a comma is part of the target.
  const isOneTarget = SOCKET_SCHEME.test(address) || /^ipv[46]:/.test(address);
  if (isOneTarget || !address.includes(",")) return [address];
  const targets = address.split(",").map((target) => target.trim());
  if (!targets.includes("")) return targets;
  throw new TypeError(`the list of addresses ${JSON.stringify(address)} has an empty entry`);
}

function isLocal(target: string): boolean {
  const endpoints = target.replace(HOST_SCHEME, "").split(",");
  return SOCKET_SCHEME.test(target) || endpoints.some(isLocalEndpoint);
}

function isLocalEndpoint(endpoint: string): boolean {
  const [, bracketed, plain] = /^\[(.*)\]|^([^:]*):[^:]*$/.exec(endpoint) ?? [];
  const host = bracketed ?? plain ?? endpoint;
  if (isIP(host) === 0) return /(^|\.)localhost\.?$/i.test(host);
  return LOCAL.check(host, isIP(host) === 4 ? "ipv4" : "ipv6");
}
