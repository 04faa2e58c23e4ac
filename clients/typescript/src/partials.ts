import type { Constraint, StreamGenerateResponse } from "./gen/shortlist/v1/shortlist_pb.js";
import { type Progress, Race } from "./leader.js";
import { isJson } from "./parsing.js";
import { jsonSoFar, slotsSoFar } from "./unfinished.js";

/** The leading candidate's value so far, or if it is `final`, the winner's. */
export type PartialAnswer<Value = unknown> = {
  readonly text: string;
  /** The candidate's. When it changes, the value may change in any way. */
  readonly index: number;
} & (
  | {
      readonly final: false;
      /** Plain JSON, calls, slots or text. No schema has verified or transformed it. */
      readonly value: unknown;
    }
  | { readonly final: true; readonly value: Value; readonly warnings: string[] }
);

/** Turns a stream's events into the leading candidate's value, as it grows. */
export class Partials {
  readonly #race = new Race();
  #isSampled = true;
  #written = "";
  #shown: string | undefined;

  constructor(readonly constraint: Constraint | undefined) {}

  /** Undefined unless the event changes the value. */
  after({ event }: StreamGenerateResponse): PartialAnswer<never> | undefined {
    // Under EXHAUSTIVE each option is a candidate, and none leads.
    if (event.case === "started") this.#isSampled = event.value.seeds.length > 0;
    if (event.case === "delta" && this.#isSampled) this.#race.grow(event.value);
    if (event.case === "finished" && this.#isSampled) this.#race.finish(event.value);
    const { leader } = this.#race;
    if (leader === undefined || leader.written === this.#written) return undefined;
    this.#written = leader.written;
    const value = this.#valueOf(leader);
    const shown = JSON.stringify(value);
    if (value === undefined || shown === this.#shown) return undefined;
    this.#shown = shown;
    return { value, text: leader.text, index: leader.index, final: false };
  }

  #valueOf({ text, calls }: Progress): unknown {
    if (calls.length > 0) {
      return calls.map((call) => ({ name: call.name, arguments: jsonSoFar(call.arguments) ?? {} }));
    }
    if (isJson(this.constraint)) return jsonSoFar(text);
    const kind = this.constraint?.kind;
    return kind?.case === "template" ? slotsSoFar(kind.value.format, text) : text;
  }
}
