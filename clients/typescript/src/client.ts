import { create, type DescMessage, type MessageInitShape } from "@bufbuild/protobuf";

import type { Result } from "./answer.js";
import { type Embeddings, embeddingsOf, type Reranking, rerankingOf } from "./encoding.js";
import { refuse } from "./errors.js";
import { extract, type Extraction } from "./extraction.js";
import { type Fields, fill, isObject, mustBe } from "./fields.js";
import {
  type CheckConstraintRequestSchema,
  type CheckConstraintResponse,
  EmbedRequestSchema,
  GetServerInfoRequestSchema,
  type GetServerInfoResponse,
  RankRequestSchema,
  type RenderPromptResponse,
  RerankRequestSchema,
  ShortlistService,
} from "./gen/shortlist/v1/shortlist_pb.js";
import { CALL_OPTIONS, checkCallOptions, clientOptions, givenOptions } from "./options.js";
import type { ClientOptions, EncodeOptions, ExtractOptions, ModelOptions } from "./options.js";
import type { Options, Prompt, RequestObject, ValueOrCalls } from "./options.js";
import { type Generate, Plan } from "./plan.js";
import { buildRequest } from "./request.js";
import { EventStream, type Stream } from "./stream.js";
import { Transport } from "./transport.js";

const { method } = ShortlistService;

/**
 * A client of Shortlist servers. It connects on first use. Calls fail with `ShortlistError`. An
 * unknown key or a value of the wrong type is refused before anything is sent.
 */
export class Client {
  readonly #transport: Transport;
  readonly #generate: Generate = (request, options) =>
    this.#transport.unary(method.generate, request, options);

  /** `address` may list several servers, separated by commas, and calls take turns at them. */
  constructor(address = "127.0.0.1:50051", options: ClientOptions = {}) {
    if (typeof address !== "string") throw new TypeError(`address ${mustBe("a string", address)}`);
    this.#transport = new Transport(address, clientOptions(options));
  }

  /** Gives the best valid answer. Throws `NoValidCandidateError` if no candidate is valid. */
  async generate<Value = unknown, Tools = unknown>(
    prompt: Prompt<Value, Tools>,
    options: Options<Value, Tools> = {},
  ): Promise<Result<ValueOrCalls<Value, Tools>>> {
    const plan = new Plan(prompt, options, this.#generate);
    return plan.result(await plan.settle(await this.#generate(plan.request, plan.options)));
  }

  /** Like `generate`, but scores and ranks the given texts instead of sampling candidates. */
  async rank<Value = unknown, Tools = unknown>(
    prompt: Prompt<Value, Tools>,
    texts: readonly string[],
    options: Options<Value, Tools> = {},
  ): Promise<Result<ValueOrCalls<Value, Tools>>> {
    const plan = new Plan(prompt, options);
    const ranking = create(RankRequestSchema, { request: plan.request });
    fill(RankRequestSchema, ranking, { texts });
    const response = await this.#transport.unary(method.rank, ranking, plan.options);
    return plan.result(await plan.settle(response));
  }

  /** Like `generate`, but as events. With no valid candidate, the result event has no `best`. */
  stream<Value = unknown, Tools = unknown>(
    prompt: Prompt<Value, Tools>,
    options: Options<Value, Tools> = {},
  ): Stream<ValueOrCalls<Value, Tools>> {
    return new EventStream(
      () => new Plan(prompt, options, this.#generate),
      (plan) => this.#transport.stream(method.streamGenerate, plan.request, plan.optionsNow()),
    );
  }

  /**
   * Reads a document in pieces, and gives the merged answer, with spans in the document. Throws
   * `NoValidCandidateError` if that answer breaks the schema or a check. A piece that could not be
   * read is named in `warnings`.
   */
  extract<Value = unknown>(
    document: string,
    options: ExtractOptions<Value>,
  ): Promise<Extraction<Value>> {
    return extract(this.#transport, document, options);
  }

  /** Gives a vector for each text. A text that is too long is refused, or with `truncate` cut. */
  async embed(texts: readonly string[], options: EncodeOptions = {}): Promise<Embeddings> {
    const [request, call] = requestOf(EmbedRequestSchema, { texts }, options);
    return embeddingsOf(await this.#transport.unary(method.embed, request, call));
  }

  /** Scores how relevant each text is to the query, and gives them with the most relevant first. */
  async rerank(
    query: string,
    texts: readonly string[],
    options: EncodeOptions = {},
  ): Promise<Reranking> {
    const [request, call] = requestOf(RerankRequestSchema, { query, texts }, options);
    return rerankingOf(await this.#transport.unary(method.rerank, request, call), request.texts);
  }

  /** Gives the text that the model would read for this call, and its count of tokens. */
  async renderPrompt<Value = unknown, Tools = unknown>(
    prompt: Prompt<Value, Tools>,
    options: Options<Value, Tools> = {},
  ): Promise<RenderPromptResponse> {
    const built = buildRequest(prompt, options);
    return this.#transport.unary(method.renderPrompt, built.request, built.options);
  }

  /** Compiles a constraint without generating, and says what no mask enforces. */
  async checkConstraint<Value = unknown, Tools = unknown>(
    request: MessageInitShape<typeof CheckConstraintRequestSchema> | RequestObject<Value, Tools>,
    options: Options<Value, Tools> = {},
  ): Promise<CheckConstraintResponse> {
    if (!isObject(request)) refuse("request", mustBe("an object", request));
    const built = buildRequest({ prompt: "", ...request }, options);
    const { constraint, source, model } = built.request;
    const sent = { constraint, source, model };
    return this.#transport.unary(method.checkConstraint, sent, built.options);
  }

  /** Lists the models, and describes one of them, with the limits and the defaults. */
  async serverInfo(options: ModelOptions = {}): Promise<GetServerInfoResponse> {
    const [request, call] = requestOf(GetServerInfoRequestSchema, {}, options);
    return this.#transport.unary(method.getServerInfo, request, call);
  }

  /** Releases the connections. An idle client does not keep the process alive. */
  close(): void {
    this.#transport.close();
  }
}

/** Gives a request and the call's options. Each field that is not among `args` is an option. */
function requestOf<Desc extends DescMessage>(schema: Desc, args: Fields, options: unknown) {
  const names = Object.keys(schema.field).filter((name) => !(name in args));
  const given = givenOptions(options, [...names, ...CALL_OPTIONS], refuse);
  checkCallOptions(given);
  const fields = Object.fromEntries(names.map((name) => [name, given[name]]));
  return [fill(schema, create(schema), { ...args, ...fields }), given] as const;
}
