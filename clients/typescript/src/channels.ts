import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import * as grpc from "@grpc/grpc-js";

import { isLocal, targetsOf } from "./addresses.js";
import { ShortlistError } from "./errors.js";
import type { ClientOptions } from "./options.js";
import { type Budget, FIRST_BACKOFF_MS, isUnavailable, throwIfAborted } from "./retry.js";

const { CONNECTING, IDLE, READY } = grpc.connectivityState;
const CONNECTING_PAUSE_MS = 5;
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
  // No shorter, since a server with gRPC's defaults, such as Ray's proxy, hangs up at the fourth
  // ping in one silence.
  "grpc.keepalive_time_ms": 60_000,
  "grpc.keepalive_timeout_ms": 20_000,
};

/**
 * A channel to each address, and the order in which a call tries them. With a channel of its own,
 * each host has its own DNS look-ups, its own name checked under TLS, and its own choice of proxy.
 */
export class Channels {
  readonly #all: Channel[];
  #turn: number;

  constructor(address: string, options: ClientOptions) {
    this.#all = targetsOf(address).map((target) => new Channel(target, options));
    // From a random start, so that programs which make one call each are spread too.
    this.#turn = randomInt(this.#all.length);
  }

  /** Tries each address once, connected ones first, for as long as they are UNAVAILABLE. */
  async round<T>(budget: Budget, attempt: (client: grpc.Client) => Promise<T>): Promise<T> {
    const turn = this.#turn++;
    let untried = this.#all;
    for (;;) {
      const chosen = await choose(untried, turn, budget);
      untried = untried.filter((channel) => channel !== chosen);
      try {
        return await attempt(chosen.client());
      } catch (error) {
        if (!isUnavailable(error) || untried.length === 0) throw error;
      }
    }
  }

  close(): void {
    for (const channel of this.#all) channel.close();
  }
}

class Channel {
  readonly #target: string;
  readonly #client: grpc.Client;
  readonly #connectTimeoutMs: number;
  #connectingSince: number | undefined;
  #closed = false;

  constructor(target: string, { tls, channelOptions = {} }: ClientOptions) {
    const direct = isLocal(target) ? { "grpc.enable_http_proxy": 0 } : {};
    const given = Object.entries(channelOptions).filter(([, value]) => value !== undefined);
    const options: grpc.ChannelOptions = {
      ...DEFAULT_OPTIONS,
      ...direct,
      ...Object.fromEntries(given),
    };
    this.#target = target;
    this.#client = new grpc.Client(target, credentials(tls), options);
    this.#connectTimeoutMs = options[CONNECT_TIMEOUT];
  }

  /** Also starts to connect an idle channel. */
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

  /** After a failure to connect it still gives the client, whose call then says why. */
  client(): grpc.Client {
    if (this.state() === "timed out") {
      const message = `${this.#target} did not answer within ${this.#connectTimeoutMs} ms`;
      throw new ShortlistError("UNAVAILABLE", message);
    }
    return this.#client;
  }

  close(): void {
    this.#closed = true;
    this.#client.close();
  }
}

/** Waits while none is connected and one may yet be. */
async function choose(channels: Channel[], turn: number, { deadline, signal }: Budget) {
  for (; ; await sleep(CONNECTING_PAUSE_MS)) {
    throwIfAborted(signal);
    const ready = channels.filter((channel) => channel.state() === "ready");
    if (ready.length > 0) return ready[turn % ready.length]!;
    const connecting = channels.some((channel) => channel.state() === "connecting");
    if (!connecting || Date.now() >= deadline) return channels[turn % channels.length]!;
  }
}

function credentials(tls: ClientOptions["tls"]): grpc.ChannelCredentials {
  if (!tls) return grpc.credentials.createInsecure();
  if (tls === true) return grpc.credentials.createSsl();
  const pems = [tls.ca, tls.key, tls.cert];
  const [ca, key, cert] = pems.map((pem) => (pem === undefined ? null : Buffer.from(pem)));
  return grpc.credentials.createSsl(ca, key, cert);
}
