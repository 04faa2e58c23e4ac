// The requests of one call, which sends more than one if the caller's code rejects too much.
//
// The server cannot know what a validator, a scorer or a key will reject, so the client makes the
// cut at `top`. Usually it asks for the whole ranking. Under `fill` and `prune`, `top` also decides
// how much is sampled, so there it asks again, with the same seed and twice the `top`, until enough
// are left. If the only candidate was decoded greedily and is rejected, the client asks for samples.
import { clone, create } from "@bufbuild/protobuf";

import { locator, type Result, resultOf } from "./answer.js";
import { refuse } from "./errors.js";
import { mustBe } from "./fields.js";
import {
  type GenerateRequest,
  GenerateRequestSchema,
  type GenerateResponse,
  Replay,
  SelectionSchema,
} from "./gen/shortlist/v1/shortlist_pb.js";
import type { CallOptions } from "./options.js";
import { probabilitiesOf, Ranking, validInOrder } from "./ranking.js";
import { buildRequest } from "./request.js";
import { Verdicts } from "./verdicts.js";

/** As `top`, it makes the server score even the options whose probability is negligible. */
const EVERY_PLACE = 2 ** 31 - 1;
/** The samples that the server itself falls back on when a greedy answer is invalid. */
const FALLBACK = { n: 4, seed: 0 };

export type Generate = (request: GenerateRequest, options: CallOptions) => Promise<GenerateResponse>;

/** One call's request, and the steps from its response to a result. */
export class Plan {
  readonly request: GenerateRequest;
  readonly options: CallOptions;
  readonly #generate: Generate | undefined;
  readonly #verdicts: Verdicts;
  readonly #ranking: Ranking;
  readonly #stopsEarly: boolean;
  readonly #top: number | undefined;
  readonly #started = performance.now();

  /** `generate` sends a further request, if too few answers are accepted. Rank has none. */
  constructor(prompt: unknown, beside: unknown, generate?: Generate) {
    const { request, options } = buildRequest(prompt, beside);
    const { constraint, selection } = request;
    for (const name of ["scorer", "key"].filter((each) => each in options)) {
      if (typeof options[name] !== "function") refuse(name, mustBe("a function", options[name]));
      if (selection?.prune) {
        refuse(name, "cannot go with prune, which drops candidates that it might prefer");
      }
    }
    this.request = request;
    this.options = options;
    this.#generate = generate;
    this.#verdicts = new Verdicts(constraint, options);
    this.#stopsEarly = Boolean(selection?.fill || selection?.prune);
    this.#top = selection?.top ?? (this.#stopsEarly ? 1 : undefined);
    this.#ranking = new Ranking(selection, this.#top, this.#verdicts);
    if (this.#verdicts.mayReject && !this.#stopsEarly) askForWholeRanking(request);
  }

  /** The call's options, with the timeout that is left for a further request. */
  optionsNow(): CallOptions {
    return { ...this.options, timeoutMs: (this.options.timeoutMs ?? Infinity) - this.#elapsedMs() };
  }

  /** Gives the response that the caller is to see, which may have no `best`. */
  async settle(first: GenerateResponse): Promise<GenerateResponse> {
    let kept = first;
    let further = await this.#review(this.request, first);
    while (further && this.#generate) {
      if ((further.timeBudget ?? Infinity) <= 0) {
        markPartial(kept);
        break;
      }
      const response = await this.#generate(further, this.optionsNow());
      further = await this.#review(further, response);
      // The earlier response may have got further: it had more time, or another model gave it.
      const hasFewer = response.ranking.length < kept.ranking.length;
      if (hasFewer && response.partial) markPartial(kept);
      else if (!hasFewer || response.model === kept.model) kept = response;
    }
    if (kept !== first && this.#isGreedy(first) && !kept.best) {
      // So that the error has the greedy answer's reason too.
      kept.candidates.push({ ...first.candidates[0]!, index: kept.candidates.length });
    }
    if (this.#verdicts.mayReject) this.#noteShortfall(kept);
    return kept;
  }

  /** Takes a settled response. Throws `NoValidCandidateError` if it has no winner. */
  result<Value>(response: GenerateResponse): Result<Value> {
    return resultOf(response, this.#verdicts, locator(sourceOf(this.request)));
  }

  /** Ranks the accepted answers. If they are too few, gives a request that may give more. */
  async #review(
    sent: GenerateRequest,
    response: GenerateResponse,
  ): Promise<GenerateRequest | undefined> {
    if (!response.best) return undefined;
    const offered = response.ranking.length;
    await this.#verdicts.apply([response.best, ...validInOrder(response)]);
    response.probabilities = probabilitiesOf(sent, response);
    if (!this.#verdicts.mayReject) return undefined;
    const counted = this.#ranking.apply(response);
    if (response.ranking.length === 0 && this.#isGreedy(response) && sent.seed === undefined) {
      return { ...this.#repeated(sent, response), ...FALLBACK };
    }
    const isReadAlone = response.candidates[0]?.fromReader && response.seed === undefined;
    const maySample = (sent.sampleBelow ?? 0) < 1 && !this.#ranking.isOfOptions(response);
    if (response.ranking.length === 0 && isReadAlone && maySample) {
      return { ...this.#repeated(sent, response), sampleBelow: 1 };
    }
    const [top, n] = [sent.selection?.top ?? 1, response.candidates.length];
    const hasMore = this.#stopsEarly && !response.partial && top <= offered && offered < n;
    if (hasMore && counted < (this.#top ?? 1)) {
      const wider = this.#repeated(sent, response);
      wider.seed = response.seed;
      wider.selection!.top = Math.min(2 * top, n);
      return wider;
    }
    return undefined;
  }

  #isGreedy(response: GenerateResponse): boolean {
    const isSampledOrScored = response.seed !== undefined || this.#ranking.isOfOptions(response);
    const isLone = response.candidates.length === 1 && !response.candidates[0]?.fromReader;
    return isLone && !isSampledOrScored;
  }

  /** A copy of the request, with the response's date and what is left of the time budget. */
  #repeated(sent: GenerateRequest, { date }: GenerateResponse): GenerateRequest {
    const [again, { timeBudget }] = [clone(GenerateRequestSchema, sent), this.request];
    if (date && again.prompt.case === "chat") again.prompt.value.date = date;
    if (timeBudget !== undefined) again.timeBudget = timeBudget - this.#elapsedMs() / 1000;
    return again;
  }

  /** Replaces the server's warning, which is about the `top` that the server was sent. */
  #noteShortfall(response: GenerateResponse): void {
    response.warnings = response.warnings.filter((text) => !text.includes(" of the top "));
    const [{ length }, { hasScorer, hasKey }] = [response.ranking, this.#verdicts];
    if (length > 0 && length < Math.min(this.#top ?? 0, response.candidates.length)) {
      const step = hasScorer ? "scoring" : hasKey ? "voting" : "validation";
      response.warnings.push(`only ${length} of the top ${this.#top} are left after ${step}`);
    }
  }

  #elapsedMs(): number {
    return performance.now() - this.#started;
  }
}

/** The text that the request's verbatim values quote. */
function sourceOf({ source, prompt }: GenerateRequest): string {
  if (source !== undefined) return source;
  if (prompt.case !== "chat") return prompt.value ?? "";
  return prompt.value.messages.filter(({ role }) => role === "user").at(-1)?.content ?? "";
}

function askForWholeRanking(request: GenerateRequest): void {
  if ((request.selection?.top ?? 1) < 1) return; // The server refuses it.
  if (request.constraint?.kind.case === "choices") {
    (request.selection ??= create(SelectionSchema)).top = EVERY_PLACE;
  } else {
    delete request.selection?.top;
  }
}

function markPartial(response: GenerateResponse): void {
  response.partial = true;
  response.replay = Replay.BEST_EFFORT;
}
