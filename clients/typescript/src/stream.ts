import type { Result } from "./answers.js";
import { ShortlistError } from "./errors.js";
import type { StreamGenerateResponse } from "./gen/shortlist/v1/shortlist_pb.js";
import { type PartialAnswer, Partials } from "./partials.js";
import type { Plan } from "./plan.js";

type Next = Promise<IteratorResult<StreamGenerateResponse>>;

/** The events of one generation. Reading makes the call, and leaving a loop cancels it. */
export interface Stream<Value = unknown> extends AsyncIterableIterator<StreamGenerateResponse> {
  /**
   * The leading candidate's value whenever it changes, and last the winner's. It throws as
   * `generate` would.
   */
  partials(): AsyncIterableIterator<PartialAnswer<Value>>;
  /** Reads what is left, and resolves or throws as `generate` would. */
  answer(): Promise<Result<Value>>;
}

export class EventStream<Value> implements Stream<Value> {
  readonly #events: AsyncGenerator<StreamGenerateResponse>;
  readonly #makePlan: () => Plan;
  #plan: Plan | undefined;
  #hasGivenDelta = false;
  #outcome = (): Result<Value> => {
    throw new ShortlistError("CANCELLED", "the stream was closed before its result");
  };

  /** The plan is made on the first read, so that every error of a call comes from its loop. */
  constructor(makePlan: () => Plan, send: (plan: Plan) => AsyncIterable<StreamGenerateResponse>) {
    this.#makePlan = makePlan;
    this.#events = this.#read(send);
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
    if (this.#hasGivenDelta) {
      throw new TypeError("partials() needs every delta, and some have been read already");
    }
    const partials = new Partials(this.#planned().request.constraint);
    for await (const message of this) {
      const partial = partials.after(message);
      if (partial) yield partial;
    }
    const { value, text, best, warnings } = this.#outcome();
    yield { value, text, index: best.index, final: true, warnings };
  }

  async answer(): Promise<Result<Value>> {
    while (!(await this.next()).done);
    return this.#outcome();
  }

  #planned(): Plan {
    return (this.#plan ??= this.#makePlan());
  }

  async *#read(send: (plan: Plan) => AsyncIterable<StreamGenerateResponse>) {
    try {
      const plan = this.#planned();
      for await (const message of send(plan)) {
        const { event } = message;
        this.#hasGivenDelta ||= event.case === "delta";
        if (event.case === "result") {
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
    }
  }
}
