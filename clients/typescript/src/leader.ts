import type { Candidate, Delta } from "./gen/shortlist/v1/shortlist_pb.js";

// Noncharacters, so that the start of a call and the end of an answer compare as text does.
const BREAK = "\ufffe";
const END = "\uffff";

/** What one candidate has written. */
export interface Progress {
  readonly index: number;
  text: string;
  readonly calls: { name: string; arguments: string }[];
  /** All of it, as one string to compare. */
  written: string;
}

/** Follows the candidate that most others agree with so far. Deltas carry no scores to go by. */
export class Race {
  readonly #running = new Map<number, Progress>();
  leader: Progress | undefined;

  grow({ index, text, toolCalls }: Delta): void {
    if (text === "" && toolCalls.length === 0) return;
    const own = this.#entrant(index);
    own.text += text;
    for (const call of toolCalls) {
      (own.calls[call.index] ??= { name: call.name, arguments: "" }).arguments += call.arguments;
    }
    own.written = [own.text, ...own.calls.flatMap((call) => [call.name, call.arguments])].join(BREAK);
    this.#challenge(own);
  }

  finish({ index, valid }: Candidate): void {
    const own = this.#entrant(index);
    if (valid) {
      own.written += END;
      this.#challenge(own);
      return;
    }
    this.#running.delete(index);
    if (this.leader === own) this.leader = undefined;
    this.#contend();
  }

  #entrant(index: number): Progress {
    const own = this.#running.get(index) ?? { index, text: "", calls: [], written: "" };
    this.#running.set(index, own);
    return own;
  }

  #challenge(own: Progress): void {
    if (!this.#beatsLeader(own)) return;
    const isJump = !own.written.startsWith(this.leader?.written ?? "");
    this.leader = own;
    // Others may be further along this way, and may never grow again.
    if (isJump) this.#contend();
  }

  #contend(): void {
    for (const own of [...this.#running.values()].sort((a, b) => a.index - b.index)) {
      if (this.#beatsLeader(own)) this.leader = own;
    }
  }

  #beatsLeader({ written: ours }: Progress): boolean {
    const theirs = this.leader?.written;
    if (theirs === undefined) return true;
    if (theirs.startsWith(ours)) return false;
    if (ours.startsWith(theirs)) return true;
    let parting = 0;
    while (ours[parting] === theirs[parting]) parting++;
    return this.#support(ours, parting) > this.#support(theirs, parting);
  }

  /** How many agree with `written`, up to and with the character that has this code unit. */
  #support(written: string, at: number): number {
    const way = written.slice(0, at + ((written.codePointAt(at) ?? 0) > 0xffff ? 2 : 1));
    return [...this.#running.values()].filter((each) => each.written.startsWith(way)).length;
  }
}
