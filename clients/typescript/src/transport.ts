import { createHash } from "node:crypto";

import {
  create,
  type DescMessage,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";

import { ShortlistError } from "./errors.js";
import { ShortlistService } from "./gen/shortlist/v1/shortlist_pb.js";
import type { CallOptions, ClientOptions } from "./options.js";
import { DEFAULT_RETRIES, FIRST_BACKOFF_MS, retry, throwIfAborted } from "./retry.js";
import { fromStatus } from "./status.js";

interface Method<I extends DescMessage, O extends DescMessage> {
  name: string;
  input: I;
  output: O;
}

const CHANNEL_OPTIONS: grpc.ChannelOptions = {
  "grpc.max_receive_message_length": -1,
  // Calls fail at once while gRPC waits to reconnect. Its default wait, 1 s growing to 2 min, would
  // spend every retry on a server that is already back.
  "grpc.initial_reconnect_backoff_ms": FIRST_BACKOFF_MS,
  "grpc.max_reconnect_backoff_ms": 1000,
};

// grpc-js throws, where no caller can catch it, on a timeout too long for gRPC's header.
const MAX_TIMEOUT_MS = 1e14;

/** Carries protobuf-es messages over a grpc-js channel. */
export class Transport {
  readonly #channel: grpc.Client;
  readonly #token: string;
  readonly #retries: number;
  #closed = false;

  constructor(address: string, { token = "", tls, retries = DEFAULT_RETRIES }: ClientOptions) {
    if (!Number.isInteger(retries) || retries < 0) {
      throw new RangeError(`retries must be a whole number, at least 0, got ${retries}`);
    }
    // grpc-js would refuse it too, but with the token in the error's message.
    if (/[^ -~]/.test(token)) {
      throw new TypeError("token must be printable ASCII, with no line break");
    }
    this.#channel = new grpc.Client(address, credentials(tls), CHANNEL_OPTIONS);
    this.#token = token;
    this.#retries = retries;
  }

  async unary<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    options: CallOptions,
  ): Promise<MessageShape<O>> {
    const { budget, attempt } = this.#prepare(method, request, options);
    // On the wire a unary call is a stream of one message, which counts only once OK follows it.
    return retry(budget, async () => {
      const responses: MessageShape<O>[] = [];
      for await (const response of attempt()) responses.push(response);
      const [response] = responses;
      if (response === undefined || responses.length > 1) {
        throw new ShortlistError("INTERNAL", `expected 1 response, got ${responses.length}`);
      }
      return response;
    });
  }

  async *stream<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    options: CallOptions,
  ): AsyncGenerator<MessageShape<O>, void, undefined> {
    const { budget, attempt } = this.#prepare(method, request, options);
    // Only the first message is retried: a later restart would repeat what the caller has seen.
    const { first, rest } = await retry(budget, async () => {
      const messages = attempt();
      return { first: await messages.next(), rest: messages };
    });
    try {
      if (!first.done) yield first.value;
      yield* rest;
    } finally {
      await rest.return();
    }
  }

  close(): void {
    this.#closed = true;
    this.#channel.close();
  }

  /** Fixes the bytes, the metadata and the deadline that every attempt at one call shares. */
  #prepare<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    { signal, timeoutMs = Infinity, prefix }: CallOptions,
  ) {
    if (Number.isNaN(timeoutMs)) throw new RangeError("timeoutMs must be a number, got NaN");
    const deadline = timeoutMs > MAX_TIMEOUT_MS ? Infinity : Date.now() + timeoutMs;
    const body = encode(method.input, request);
    const metadata = this.#metadata(prefix);
    const start = () => {
      if (this.#closed) throw new ShortlistError("CANCELLED", "the client is closed");
      return this.#channel.makeServerStreamRequest(
        `/${ShortlistService.typeName}/${method.name}`,
        (bytes: Buffer) => bytes,
        (bytes) => fromBinary(method.output, bytes),
        body,
        metadata,
        { deadline },
      );
    };
    return {
      budget: { retries: this.#retries, deadline, signal },
      attempt: () => receive(start, signal),
    };
  }

  #metadata(prefix: string | undefined): grpc.Metadata {
    const metadata = new grpc.Metadata();
    if (this.#token) metadata.set("authorization", `Bearer ${this.#token}`);
    if (prefix !== undefined) {
      const digest = createHash("sha256").update(prefix, "utf8").digest("hex");
      metadata.set("x-shortlist-prefix", digest.slice(0, 16));
    }
    return metadata;
  }
}

/** Yields the messages of one attempt, and cancels it on an abort or when the reader leaves. */
async function* receive<T>(
  start: () => grpc.ClientReadableStream<T>,
  signal: AbortSignal | undefined,
): AsyncGenerator<T, void, undefined> {
  throwIfAborted(signal);
  const call = start();
  const cancel = () => call.cancel();
  signal?.addEventListener("abort", cancel);
  // Cancelling emits an error after the reader has left, which unheard would end the process.
  call.on("error", () => {});
  try {
    for await (const message of call) {
      yield message;
      // Otherwise the messages that are already buffered would still arrive.
      throwIfAborted(signal);
    }
  } catch (error) {
    throwIfAborted(signal);
    throw fromStatus(error as grpc.ServiceError);
  } finally {
    signal?.removeEventListener("abort", cancel);
    cancel();
  }
}

function encode<I extends DescMessage>(schema: I, request: MessageInitShape<I>): Buffer {
  try {
    return Buffer.from(toBinary(schema, create(schema, request)));
  } catch (cause) {
    // A `number` can hold what its field cannot, such as a seed of -1.
    throw new ShortlistError("INVALID_ARGUMENT", (cause as Error).message, { cause });
  }
}

function credentials(tls: ClientOptions["tls"]): grpc.ChannelCredentials {
  if (!tls) return grpc.credentials.createInsecure();
  if (tls === true) return grpc.credentials.createSsl();
  const pems = [tls.ca, tls.key, tls.cert];
  const [ca, key, cert] = pems.map((pem) => (pem === undefined ? null : Buffer.from(pem)));
  return grpc.credentials.createSsl(ca, key, cert);
}
