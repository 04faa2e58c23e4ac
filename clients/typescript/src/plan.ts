// The server cannot know what a schema's own rules or a scorer will reject, so the client makes the
// cut at `top`. Mostly it asks for the whole ranking. Under `fill` and `prune`, `top` also decides
// how much is sampled, so there it asks again, with the same seed and twice the `top`, until enough
// are left.
import { clone } from "@bufbuild/protobuf";

import { type Result, resultOf } from "./answers.js";
import { refuse } from "./errors.js";
import { mustBe } from "./fields.js";
import {
  type GenerateRequest,
  GenerateRequestSchema,
  type GenerateResponse,
  Replay,
} from "./gen/shortlist/v1/shortlist_pb.js";
import type { CallOptions } from "./options.js";
import { Parser, rerank, validInOrder } from "./parsing.js";
import { buildRequest } from "./request.js";
import { type Scorer, Scores } from "./scorer.js";
import { parametersOf } from "./tools.js";

export type Generate = (request: GenerateRequest, options: CallOptions) => Promise<GenerateResponse>;

/** One call's request, with what the client does to its response: parse, score, and rank again. */
export class Plan {
  readonly request: GenerateRequest;
  readonly options: CallOptions;
  readonly #generate: Generate;
  readonly #parser: Parser;
  readonly #scores: Scores | undefined;
  readonly #mayReject: boolean;
  readonly #stopsEarly: boolean;
  readonly #top: number | undefined;
  readonly #started = performance.now();

  /** `generate` is for when a response leaves too few. */
  constructor(prompt: unknown, beside: unknown, generate: Generate) {
    const { request, options } = buildRequest(prompt, beside);
    const [{ selection }, { scorer }] = [request, options];
    if (scorer !== undefined && typeof scorer !== "function") {
      refuse("scorer", mustBe("a function", scorer));
    }
    if (scorer && selection?.prune) {
      refuse("scorer", "cannot go with prune, which drops candidates that it might prefer");
    }
    this.request = request;
    this.options = options;
    this.#generate = generate;
    this.#parser = new Parser(request.constraint, options.schema, parametersOf(options.tools));
    this.#scores = scorer ? new Scores(scorer as Scorer) : undefined;
    this.#mayReject = scorer !== undefined || this.#parser.hasValidators;
    this.#stopsEarly = Boolean(selection?.fill || selection?.prune);
    this.#top = selection?.top ?? (this.#stopsEarly ? 1 : undefined);
    if (this.#mayReject && !this.#stopsEarly && (selection?.top ?? 0) > 0) delete selection?.top;
  }

  /** The response that the caller is to see, which may have no `best`. */
  async settle(first: GenerateResponse): Promise<GenerateResponse> {
    let [sent, kept] = [this.request, first];
    let needsMore = await this.#rank(sent, first);
    while (needsMore) {
      sent = this.#widened(sent, kept);
      if ((sent.timeBudget ?? Infinity) <= 0) {
        markPartial(kept);
        break;
      }
      const timeoutMs = (this.options.timeoutMs ?? Infinity) - this.#elapsedMs();
      const response = await this.#generate(sent, { ...this.options, timeoutMs });
      needsMore = await this.#rank(sent, response);
      // The earlier response had more time, and may have got further.
      if (response.partial && response.ranking.length < kept.ranking.length) markPartial(kept);
      else kept = response;
    }
    if (this.#mayReject && this.#top !== undefined) this.#noteShortfall(kept, this.#top);
    return kept;
  }

  /** Of a settled response. Throws `NoValidCandidateError` if there is no winner. */
  result<Value>(response: GenerateResponse): Result<Value> {
    return resultOf(this.request, response, this.#parser.values);
  }

  /** Ranks what is not rejected. True if that is too few, and the server could give more. */
  async #rank(sent: GenerateRequest, response: GenerateResponse): Promise<boolean> {
    const offered = response.ranking.flatMap((index) => response.candidates[index] ?? []);
    await this.#parser.sift(response);
    if (!this.#mayReject || !response.best) return false;
    const valid = validInOrder(response);
    rerank(response, (await this.#scores?.sort(valid, this.#parser.values)) ?? valid, this.#top);
    if (!this.#stopsEarly || response.partial) return false;
    const hadItsTop = offered.length >= (sent.selection?.top ?? 1);
    const hadMore = hadItsTop && offered.length < response.candidates.length;
    return hadMore && offered.filter((each) => each.valid).length < (this.#top ?? 1);
  }

  #widened(sent: GenerateRequest, { seed, candidates }: GenerateResponse): GenerateRequest {
    const wider = clone(GenerateRequestSchema, sent);
    const [{ selection }, { timeBudget }] = [wider, this.request];
    wider.seed = seed;
    if (selection) selection.top = Math.min(2 * (selection.top ?? 1), candidates.length);
    if (timeBudget !== undefined) wider.timeBudget = timeBudget - this.#elapsedMs() / 1000;
    return wider;
  }

  /** In place of the server's warning, which is about the `top` that the server was sent. */
  #noteShortfall(response: GenerateResponse, top: number): void {
    const { length } = response.ranking;
    if (length === 0) return;
    response.warnings = response.warnings.filter((text) => !text.includes(" of the top "));
    if (length < Math.min(top, response.candidates.length)) {
      const step = this.#scores ? "scoring" : "validation";
      response.warnings.push(`only ${length} of the top ${top} are left after ${step}`);
    }
  }

  #elapsedMs(): number {
    return performance.now() - this.#started;
  }
}

function markPartial(response: GenerateResponse): void {
  response.partial = true;
  response.replay = Replay.BEST_EFFORT;
}
