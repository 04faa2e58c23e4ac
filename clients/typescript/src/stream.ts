// A stream's events, its partial values and its answer.
import type { Result } from "./answer.js";
import { ShortlistError } from "./errors.js";
import type { StreamGenerateResponse } from "./gen/shortlist/v1/shortlist_pb.js";
import type { Plan } from "./plan.js";

type Next = Promise<IteratorResult<StreamGenerateResponse>>;
type Send = (plan: Plan) => AsyncIterable<StreamGenerateResponse>;

/** The leading candidate's answer so far, or if `final`, the winner's. */
export type PartialAnswer<Value = unknown> = {
  readonly text: string;
  /** The candidate's index. When it changes, the value may change in any way. */
  readonly index: number;
} & (
  | {
      readonly final: false;
      /** Plain JSON, calls, slots or text. No schema has verified or transformed it. */
      readonly value: unknown;
    }
  | { readonly final: true; readonly value: Value; readonly warnings: string[] }
);

/** The events of one generation. Reading starts the call, and leaving a loop cancels it. */
export interface Stream<Value = unknown> extends AsyncIterableIterator<StreamGenerateResponse> {
  /**
   * Yields the leading candidate's value whenever it changes, and last the winner's. It throws as
   * `generate` would.
   */
  partials(): AsyncIterableIterator<PartialAnswer<Value>>;
  /** Reads the rest of the stream, and resolves or throws as `generate` would. */
  answer(): Promise<Result<Value>>;
}

export class EventStream<Value> implements Stream<Value> {
  readonly #makePlan: () => Plan;
  readonly #send: Send;
  #events = this.#read();
  #plan: Plan | undefined;
  /** Set from the `started` event until the call ends. */
  #runningSeeds: number[] | undefined;
  #hasGivenDelta = false;
  #outcome = (): Result<Value> => {
    throw new ShortlistError("CANCELLED", "the stream was closed before its result");
  };

  /** The plan is made on the first read, so that every error of a call comes from its loop. */
  constructor(makePlan: () => Plan, send: Send) {
    this.#makePlan = makePlan;
    this.#send = send;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Next {
    return this.#events.next();
  }

  return(value?: unknown): Next {
    return this.#events.return(value);
  }

  throw(error?: unknown): Next {
    return this.#events.throw(error);
  }

  async *partials(): AsyncIterableIterator<PartialAnswer<Value>> {
    await this.#askForPartials();
    for await (const { event } of this) {
      if (event.case !== "partial") continue;
      const { index, text, json } = event.value;
      yield { value: json ? JSON.parse(json) : text, text, index, final: false };
    }
    const { value, text, best, warnings } = this.#outcome();
    yield { value, text, index: best.index, final: true, warnings };
  }

  async answer(): Promise<Result<Value>> {
    while (!(await this.next()).done);
    return this.#outcome();
  }

  /** A call that has started without them starts again, with its seed if it has one. */
  async #askForPartials(): Promise<void> {
    if (this.#hasGivenDelta) {
      throw new TypeError("partials() needs every delta, and some have been read already");
    }
    const { request } = (this.#plan ??= this.#makePlan());
    if (request.partials) return;
    request.partials = true;
    if (this.#runningSeeds === undefined) return;
    request.seed ??= this.#runningSeeds[0];
    await this.return();
    this.#events = this.#read();
  }

  async *#read(): AsyncGenerator<StreamGenerateResponse> {
    try {
      const plan = (this.#plan ??= this.#makePlan());
      for await (const message of this.#send(plan)) {
        const { event } = message;
        this.#hasGivenDelta ||= event.case === "delta";
        if (event.case === "started") this.#runningSeeds = event.value.seeds;
        if (event.case === "result") {
          this.#runningSeeds = undefined;
          event.value = await plan.settle(event.value);
          this.#outcome = () => plan.result(event.value);
        }
        yield message;
      }
    } catch (error) {
      this.#outcome = () => {
        throw error;
      };
      throw error;
    } finally {
      this.#runningSeeds = undefined;
    }
  }
}
