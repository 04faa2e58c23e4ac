import { type Result, resultOf } from "./answers.js";
import { refuse } from "./errors.js";
import { mustBe } from "./fields.js";
import type { GenerateRequest, GenerateResponse } from "./gen/shortlist/v1/shortlist_pb.js";
import type { CallOptions } from "./options.js";
import { type Schemas, type Values, valuesOf } from "./parsing.js";
import { buildRequest } from "./request.js";
import { rescore, type Scorer } from "./scorer.js";
import { parametersOf } from "./tools.js";

/** One call's request, with what the client does to its response: parse, score, and rank again. */
export class Plan {
  readonly request: GenerateRequest;
  readonly options: CallOptions;
  readonly #schemas: Schemas;
  readonly #scorer: Scorer | undefined;
  readonly #top: number | undefined;

  constructor(prompt: unknown, beside: unknown) {
    const { request, options } = buildRequest(prompt, beside);
    const [{ selection }, { scorer }] = [request, options];
    this.request = request;
    this.options = options;
    this.#schemas = { answer: options.schema, byTool: parametersOf(options.tools) };
    this.#top = selection?.top;
    if (scorer === undefined) return;
    if (typeof scorer !== "function") refuse("scorer", mustBe("a function", scorer));
    if (selection?.prune) {
      refuse("scorer", "cannot go with prune, which drops candidates that it might prefer");
    }
    // The scorer makes the cut, not the server.
    if (selection?.top !== undefined && selection.top > 0 && !selection.fill) delete selection.top;
    this.#scorer = scorer as Scorer;
  }

  /** Changes the response, which may be left with no `best`. */
  async settle(response: GenerateResponse): Promise<Values> {
    const values = await valuesOf(response, this.request.constraint, this.#schemas);
    if (this.#scorer) await rescore(response, values, this.#scorer, this.#top);
    return values;
  }

  async result<Value>(response: GenerateResponse): Promise<Result<Value>> {
    return resultOf(this.request, response, await this.settle(response));
  }
}
