import type { MessageInitShape } from "@bufbuild/protobuf";

import { type Result, resultOf } from "./answers.js";
import {
  type CheckConstraintRequestSchema,
  type CheckConstraintResponse,
  type GenerateRequest,
  type GenerateRequestSchema,
  type GenerateResponse,
  type GetServerInfoResponse,
  type RenderPromptResponse,
  ShortlistService,
  type StreamGenerateResponse,
} from "./gen/shortlist/v1/shortlist_pb.js";
import type { CallOptions, ClientOptions, RankOptions } from "./options.js";
import { rescore, type Scorer, uncut } from "./scorer.js";
import { onTask } from "./task.js";
import { Transport } from "./transport.js";

const { method } = ShortlistService;

/** A client of Shortlist servers. It connects on first use; calls fail with `ShortlistError`. */
export class Client {
  readonly #transport: Transport;

  /** `address` may list several, with commas: calls take turns at them. */
  constructor(address = "127.0.0.1:50051", options: ClientOptions = {}) {
    this.#transport = new Transport(address, options);
  }

  /** Resolves when every candidate has finished. Throws `NoValidCandidateError` if none is valid. */
  generate<Value = unknown>(
    request: MessageInitShape<typeof GenerateRequestSchema>,
    options: RankOptions<Value> = {},
  ): Promise<Result<Value>> {
    return answer(request, options, (sent) => this.#transport.unary(method.generate, sent, options));
  }

  /** As `generate`, but these are the candidates. It samples nothing. */
  rank<Value = unknown>(
    request: MessageInitShape<typeof GenerateRequestSchema>,
    texts: readonly string[],
    options: RankOptions<Value> = {},
  ): Promise<Result<Value>> {
    return answer(request, options, (sent) => {
      if (!Array.isArray(texts)) throw new TypeError("texts must be an array of strings");
      return this.#transport.unary(method.rank, { request: sent, texts }, options);
    });
  }

  /**
   * Yields the events of one generation. Iterating makes the call, and leaving the loop cancels it.
   * If no candidate is valid, the result event has no `best`.
   */
  stream<Value = unknown>(
    request: MessageInitShape<typeof GenerateRequestSchema>,
    options: RankOptions<Value> = {},
  ): AsyncIterableIterator<StreamGenerateResponse> {
    const whole = onTask(options.task, request);
    const send = (sent: GenerateRequest) =>
      this.#transport.stream(method.streamGenerate, sent, options);
    return options.scorer ? scored(whole, options.scorer, send) : send(whole);
  }

  /** What the model would read for this request, and how many tokens that is. */
  renderPrompt(
    request: MessageInitShape<typeof GenerateRequestSchema>,
    options: CallOptions = {},
  ): Promise<RenderPromptResponse> {
    return this.#transport.unary(method.renderPrompt, onTask(options.task, request), options);
  }

  /** Compiles a constraint without generating, and says what no mask enforces. */
  checkConstraint(
    request: MessageInitShape<typeof CheckConstraintRequestSchema>,
    options: CallOptions = {},
  ): Promise<CheckConstraintResponse> {
    return this.#transport.unary(method.checkConstraint, request, options);
  }

  /** Describes the model, the limits and the defaults. */
  serverInfo(options: CallOptions = {}): Promise<GetServerInfoResponse> {
    return this.#transport.unary(method.getServerInfo, {}, options);
  }

  /** Releases the connections. An idle client does not keep the process alive. */
  close(): void {
    this.#transport.close();
  }
}

async function answer<Value>(
  request: MessageInitShape<typeof GenerateRequestSchema>,
  { task, scorer }: RankOptions<Value>,
  send: (request: GenerateRequest) => Promise<GenerateResponse>,
): Promise<Result<Value>> {
  const whole = onTask(task, request);
  const response = await send(scorer ? uncut(whole) : whole);
  if (scorer) await rescore(whole, response, scorer);
  return resultOf(whole, response);
}

async function* scored<Value>(
  request: GenerateRequest,
  scorer: Scorer<Value>,
  send: (request: GenerateRequest) => AsyncIterable<StreamGenerateResponse>,
): AsyncIterableIterator<StreamGenerateResponse> {
  for await (const message of send(uncut(request))) {
    if (message.event.case === "result") await rescore(request, message.event.value, scorer);
    yield message;
  }
}
