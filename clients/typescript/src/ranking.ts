// Rewrites a response to rank the accepted candidates by the scorer, and then by their vote.
import {
  type Candidate,
  FinishReason,
  type GenerateRequest,
  type GenerateResponse,
  type Selection,
  SelectionMethod,
} from "./gen/shortlist/v1/shortlist_pb.js";
import type { Verdict, Verdicts } from "./verdicts.js";

type Group = Verdict["group"];

export class Ranking {
  readonly #selection: Selection | undefined;
  readonly #top: number | undefined;
  readonly #verdicts: Verdicts;

  constructor(selection: Selection | undefined, top: number | undefined, verdicts: Verdicts) {
    this.#selection = selection;
    this.#top = top;
    this.#verdicts = verdicts;
  }

  /**
   * Gives how many answers count towards `top` under `fill` or `prune`.
   *
   * The sorts are stable, so the vote breaks the scorer's ties, and the server the rest.
   */
  apply(response: GenerateResponse): number {
    const { hasKey, hasScorer } = this.#verdicts;
    const accepted = validInOrder(response);
    if (this.isOfOptions(response)) updateConfidence(response, accepted);
    if (hasKey) this.#sortByVote(response, accepted);
    if (hasScorer) this.#sortByScorer(accepted);
    const [eligible, offered] = [this.#eligible(response, accepted), response.ranking];
    const ranked = this.#different(eligible).slice(0, this.#top);
    response.ranking = ranked.map(({ index }) => index);
    response.warnings = warningsFor(ranked[0], response);
    response.best = ranked[0];
    const counts = (each: Candidate) => offered.includes(each.index) || (hasKey && isSound(each));
    return this.#different(eligible.filter(counts)).length;
  }

  /** Whether the candidates are scored options. A ranker fitted on those has an `n` of 0. */
  isOfOptions({ method }: GenerateResponse): boolean {
    const isByRanker = method === SelectionMethod.RANKER;
    return method === SelectionMethod.EXHAUSTIVE || (isByRanker && !this.#selection?.ranker?.n);
  }

  /** A candidate that was cut off goes after the whole ones of its group. */
  #sortByVote(response: GenerateResponse, accepted: Candidate[]): void {
    const votes = this.#votes(response, accepted);
    for (const candidate of accepted) {
      const { scores } = candidate;
      if (!scores) continue;
      scores.score = votes.get(this.#groupOf(candidate));
      if (scores.agreement !== undefined) scores.agreement = scores.score;
    }
    const whole = new Set(accepted.filter((c) => !isCut(c)).map((c) => this.#groupOf(c)));
    const givesWay = (each: Candidate) => Number(isCut(each) && whole.has(this.#groupOf(each)));
    accepted.sort((a, b) => byScore(a, b) || givesWay(a) - givesWay(b));
  }

  /** Each group's share of the samples, or the sum of its options' probabilities. */
  #votes(response: GenerateResponse, accepted: Candidate[]): Map<Group, number> {
    const votes = new Map<Group, number>();
    const add = (voter: Candidate, weight: number) =>
      votes.set(this.#groupOf(voter), (votes.get(this.#groupOf(voter)) ?? 0) + weight);
    if (!this.isOfOptions(response)) {
      for (const candidate of accepted) add(candidate, 1);
      return new Map([...votes].map(([group, count]) => [group, count / accepted.length]));
    }
    const known = new Map(Object.entries(response.probabilities));
    for (const [text, option] of new Map(accepted.map((each) => [each.text, each]))) {
      // A partial response has no `probabilities`, but an option's score is one too.
      add(option, known.get(text) ?? option.scores?.score ?? 0);
    }
    return votes;
  }

  #sortByScorer(accepted: Candidate[]): void {
    for (const candidate of accepted) {
      if (candidate.scores) candidate.scores.score = this.#verdicts.of(candidate).score;
    }
    accepted.sort(byScore);
  }

  /**
   * Drops what the server left out of its ranking, unless no other candidate is left.
   *
   * A key itself says which answers repeat, so then only `maxSimilarity` keeps one out. Even that
   * spares the winner of the vote, since texts that look alike may do different things.
   */
  #eligible({ ranking }: GenerateResponse, accepted: Candidate[]): Candidate[] {
    const { hasKey, hasScorer } = this.#verdicts;
    if (hasKey && this.#selection?.maxSimilarity === undefined) return accepted;
    const spared = hasKey && !hasScorer ? accepted[0] : undefined;
    const kept = accepted.filter((each) => each === spared || ranking.includes(each.index));
    return kept.length > 0 ? kept : accepted.slice(0, 1);
  }

  /** Under `distinct` with a key, keeps only the first candidate of each group. */
  #different(accepted: Candidate[]): Candidate[] {
    if (!(this.#verdicts.hasKey && this.#selection?.distinct)) return accepted;
    const groups = accepted.map((each) => this.#groupOf(each));
    return accepted.filter((_, place) => groups.indexOf(groups[place]) === place);
  }

  #groupOf(candidate: Candidate): Group {
    return this.#verdicts.of(candidate).group;
  }
}

export function rankedOf({ candidates, ranking }: GenerateResponse): Candidate[] {
  return ranking.flatMap((index) => candidates[index] ?? []);
}

/** The ranked candidates, and then the valid ones that were left out of the ranking. */
export function validInOrder({ candidates, ranking }: GenerateResponse): Candidate[] {
  const place = ({ index }: Candidate) => (ranking.includes(index) ? ranking.indexOf(index) : 1e9);
  return candidates
    .filter((candidate) => candidate.valid)
    .sort((a, b) => place(a) - place(b) || +a.forcedEnd - +b.forcedEnd || byScore(a, b));
}

/** The warnings that the response would have if this candidate were its `best`. */
export function warningsFor(candidate: Candidate | undefined, { warnings, best }: GenerateResponse) {
  const aboutTheCall = warnings.filter((text) => !best?.warnings.includes(text));
  return [...aboutTheCall, ...(candidate?.warnings ?? [])];
}

/**
 * The server's probabilities, in the order of the options. A rejected option gets 0, and the others
 * are scaled to sum to 1 unless they are calibrated.
 */
export function probabilitiesOf(sent: GenerateRequest, response: GenerateResponse) {
  const valid = validInOrder(response);
  const [kind, known] = [sent.constraint?.kind, new Map(Object.entries(response.probabilities))];
  if (kind?.case !== "choices" || known.size === 0 || valid.length === 0) return {};
  const sum = (map: Map<string, number>) => [...map.values()].reduce((a, b) => a + b);
  // protobuf-es drops the key "__proto__" from a map, so that option gets what the others leave.
  const rest = Math.max(1 - sum(known), 0);
  const weightOf = ({ text, scores }: Candidate) => scores?.probability ?? known.get(text) ?? rest;
  let weights = new Map(valid.map((each) => [each.text, weightOf(each)]));
  const isCalibrated = valid[0]?.scores?.probability !== undefined;
  if (!isCalibrated && sum(weights) < 1e-300) {
    // They underflowed beside a rejected option.
    const peak = Math.max(...valid.map(({ scores }) => scores!.logprob));
    weights = new Map(valid.map(({ text, scores }) => [text, Math.exp(scores!.logprob - peak)]));
  }
  const [total, { options }] = [isCalibrated ? 1 : sum(weights), kind.value];
  return Object.fromEntries(options.map((each) => [each, (weights.get(each) ?? 0) / total]));
}

/** An option's confidence is its probability, which grows when others are rejected. */
function updateConfidence({ probabilities }: GenerateResponse, options: Candidate[]): void {
  for (const { text, scores } of options) {
    if (scores && Object.hasOwn(probabilities, text)) scores.confidence = probabilities[text];
  }
}

function byScore(a: Candidate, b: Candidate): number {
  return (b.scores?.score ?? 0) - (a.scores?.score ?? 0);
}

function isCut({ forcedEnd, finishReason }: Candidate): boolean {
  return forcedEnd || finishReason === FinishReason.LENGTH;
}

/** Whether `fill` is sure to count it: no bound chopped it, and it does not repeat itself. */
function isSound({ forcedEnd, scores }: Candidate): boolean {
  return !(forcedEnd || scores?.repetition);
}
