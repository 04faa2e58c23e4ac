import {
  create,
  type DescMessage,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import type * as grpc from "@grpc/grpc-js";

import { Channels } from "./channels.js";
import { ShortlistError } from "./errors.js";
import { ShortlistService } from "./gen/shortlist/v1/shortlist_pb.js";
import { fixedMetadata, withPrefix } from "./metadata.js";
import type { CallOptions, ClientOptions } from "./options.js";
import { DEFAULT_RETRIES, retry, throwIfAborted } from "./retry.js";
import { fromStatus } from "./status.js";

interface Method<I extends DescMessage, O extends DescMessage> {
  name: string;
  input: I;
  output: O;
}

// grpc-js throws, where no caller can catch it, on a timeout too long for gRPC's header.
const MAX_TIMEOUT_MS = 1e14;

/** Carries protobuf-es messages over grpc-js channels. */
export class Transport {
  readonly #channels: Channels;
  readonly #metadata: grpc.Metadata;
  readonly #retries: number;

  constructor(address: string, options: ClientOptions) {
    const { retries = DEFAULT_RETRIES } = options;
    if (!Number.isInteger(retries) || retries < 0) {
      throw new RangeError(`retries must be a whole number, at least 0, got ${retries}`);
    }
    this.#metadata = fixedMetadata(options);
    this.#channels = new Channels(address, options);
    this.#retries = retries;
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
    this.#channels.close();
  }

  /** Gives `read` the messages of each attempt. All share their bytes, metadata and deadline. */
  #call<I extends DescMessage, O extends DescMessage, T>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    { signal, timeoutMs = Infinity, prefix }: CallOptions,
    read: (messages: AsyncGenerator<MessageShape<O>, void, undefined>) => Promise<T>,
  ): Promise<T> {
    if (Number.isNaN(timeoutMs)) throw new RangeError("timeoutMs must be a number, got NaN");
    const deadline = timeoutMs > MAX_TIMEOUT_MS ? Infinity : Date.now() + timeoutMs;
    const body = Buffer.from(toBinary(method.input, create(method.input, request)));
    const metadata = withPrefix(this.#metadata, prefix);
    const start = (client: grpc.Client) =>
      client.makeServerStreamRequest(
        `/${ShortlistService.typeName}/${method.name}`,
        (bytes: Buffer) => bytes,
        (bytes) => fromBinary(method.output, bytes),
        body,
        metadata,
        { deadline },
      );
    const budget = { retries: this.#retries, deadline, signal };
    const attempt = (client: grpc.Client) => read(receive(() => start(client), signal));
    return retry(budget, () => this.#channels.round(budget, attempt));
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
    const failure = fromStatus(error as grpc.ServiceError);
    if (failure.code !== "CANCELLED") throw failure;
    // A stopping gRPC server does this to the calls that it has not yet taken up.
    throw new ShortlistError("UNAVAILABLE", "the server cancelled the call", { cause: error });
  } finally {
    signal?.removeEventListener("abort", cancel);
    cancel();
  }
}
