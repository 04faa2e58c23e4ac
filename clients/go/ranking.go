package shortlist

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "shortlist/shortlistv1"
)

type pool = []*pb.Candidate

// A ranking rewrites a response to rank the accepted candidates by the scorer, and then by their
// vote.
type ranking struct {
	selection *pb.Selection
	top       int
	verdicts  *verdicts
}

// apply returns how many answers count towards top under fill.
//
// The sorts are stable, so the vote breaks the scorer's ties, and the server the rest.
func (r ranking) apply(response *pb.GenerateResponse) int {
	accepted := validInOrder(response)
	shareOutProbabilities(response, accepted)
	if r.isOfOptions(response) && len(response.Probabilities) > 0 {
		for _, option := range accepted {
			option.Scores.Confidence = proto.Float64(response.Probabilities[option.Text])
		}
	}
	if r.verdicts.key != nil {
		r.sortByVote(response, accepted)
	}
	if r.verdicts.scorer != nil {
		r.sortByScorer(accepted)
	}
	eligible, offered := r.eligible(response, accepted), response.Ranking
	ranked := r.different(eligible)
	if r.top > 0 {
		ranked = ranked[:min(r.top, len(ranked))]
	}
	var best *pb.Candidate
	if len(ranked) > 0 {
		best = ranked[0]
	}
	response.Warnings = warningsFor(best, response)
	response.Best, response.Ranking = best, nil
	for _, candidate := range ranked {
		response.Ranking = append(response.Ranking, candidate.Index)
	}
	var counted pool
	for _, candidate := range eligible {
		if slices.Contains(offered, candidate.Index) || r.verdicts.key != nil && isSound(candidate) {
			counted = append(counted, candidate)
		}
	}
	return len(r.different(counted))
}

// isOfOptions reports whether the candidates are scored options. A ranker fitted on those has an n
// of 0.
func (r ranking) isOfOptions(response *pb.GenerateResponse) bool {
	isByRanker := response.Method == pb.SelectionMethod_SELECTION_METHOD_RANKER
	isExhaustive := response.Method == pb.SelectionMethod_SELECTION_METHOD_EXHAUSTIVE
	return isExhaustive || isByRanker && r.selection.GetRanker().GetN() == 0
}

// sortByVote puts a candidate that was cut off after the whole ones of its group.
func (r ranking) sortByVote(response *pb.GenerateResponse, accepted pool) {
	votes, hasWhole := r.votes(response, accepted), map[int]bool{}
	for _, candidate := range accepted {
		group := r.groupOf(candidate)
		candidate.Scores.Score = proto.Float64(votes[group])
		if candidate.Scores.Agreement != nil {
			candidate.Scores.Agreement = proto.Float64(votes[group])
		}
		hasWhole[group] = hasWhole[group] || !isCut(candidate)
	}
	givesWay := func(candidate *pb.Candidate) int {
		if isCut(candidate) && hasWhole[r.groupOf(candidate)] {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(accepted, func(a, b *pb.Candidate) int {
		return cmp.Or(byScore(a, b), givesWay(a)-givesWay(b))
	})
}

// votes gives each group's share of the samples, or the sum of its options' probabilities.
func (r ranking) votes(response *pb.GenerateResponse, accepted pool) map[int]float64 {
	votes := map[int]float64{}
	if !r.isOfOptions(response) {
		for _, candidate := range accepted {
			votes[r.groupOf(candidate)]++
		}
		for group := range votes {
			votes[group] /= float64(len(accepted))
		}
		return votes
	}
	hasVoted := map[string]bool{}
	for _, option := range accepted {
		probability, isKnown := response.Probabilities[option.Text]
		if !isKnown { // A partial response has none, but an option's score is a probability too.
			probability = option.Scores.GetScore()
		}
		if !hasVoted[option.Text] {
			votes[r.groupOf(option)] += probability
		}
		hasVoted[option.Text] = true
	}
	return votes
}

func (r ranking) sortByScorer(accepted pool) {
	for _, candidate := range accepted {
		candidate.Scores.Score = proto.Float64(r.verdicts.of(candidate).score)
	}
	slices.SortStableFunc(accepted, byScore)
}

// eligible drops what the server left out of its ranking, unless no other candidate is left.
//
// A key itself says which answers repeat, so then only max_similarity keeps one out. Even that
// spares the winner of the vote, since texts that look alike may do different things.
func (r ranking) eligible(response *pb.GenerateResponse, accepted pool) (kept pool) {
	hasKey, hasScorer := r.verdicts.key != nil, r.verdicts.scorer != nil
	if hasKey && (r.selection == nil || r.selection.MaxSimilarity == nil) {
		return accepted
	}
	for place, candidate := range accepted {
		isSpared := place == 0 && hasKey && !hasScorer
		if isSpared || slices.Contains(response.Ranking, candidate.Index) {
			kept = append(kept, candidate)
		}
	}
	if len(kept) == 0 {
		return accepted[:min(1, len(accepted))]
	}
	return kept
}

// different keeps only the first candidate of each group, under distinct with a key.
func (r ranking) different(accepted pool) (firsts pool) {
	if r.verdicts.key == nil || !r.selection.GetDistinct() {
		return accepted
	}
	seen := map[int]bool{}
	for _, candidate := range accepted {
		if group := r.groupOf(candidate); !seen[group] {
			seen[group], firsts = true, append(firsts, candidate)
		}
	}
	return firsts
}

func (r ranking) groupOf(candidate *pb.Candidate) int {
	return r.verdicts.of(candidate).group
}

// validInOrder gives the ranked candidates, and then the valid ones that are not in the ranking.
func validInOrder(response *pb.GenerateResponse) (valid pool) {
	for _, index := range response.Ranking {
		if candidate := response.Candidates[index]; candidate.Valid {
			valid = append(valid, candidate)
		}
	}
	for _, isForced := range []bool{false, true} {
		start := len(valid)
		for _, c := range response.Candidates {
			if c.Valid && c.ForcedEnd == isForced && !slices.Contains(response.Ranking, c.Index) {
				valid = append(valid, c)
			}
		}
		slices.SortStableFunc(valid[start:], byScore)
	}
	return valid
}

func byScore(a, b *pb.Candidate) int {
	return cmp.Compare(b.Scores.GetScore(), a.Scores.GetScore())
}

func isCut(candidate *pb.Candidate) bool {
	return candidate.ForcedEnd || candidate.FinishReason == pb.FinishReason_FINISH_REASON_LENGTH
}

// isSound reports whether fill is sure to count the candidate: no bound chopped it, and it does not
// repeat itself.
func isSound(candidate *pb.Candidate) bool {
	return !candidate.ForcedEnd && candidate.Scores.GetRepetition() == 0
}

// shareOutProbabilities gives rejected options 0, and scales the others to sum to 1 unless they are
// calibrated.
func shareOutProbabilities(response *pb.GenerateResponse, accepted pool) {
	if len(accepted) == 0 || len(response.Probabilities) == 0 {
		response.Probabilities = nil
		return
	}
	weights, peak, total := map[string]float64{}, math.Inf(-1), 1.0
	for _, candidate := range accepted {
		weights[candidate.Text] = response.Probabilities[candidate.Text]
		peak = max(peak, candidate.Scores.Logprob)
	}
	if accepted[0].Scores.Probability == nil {
		if slices.Max(slices.Collect(maps.Values(weights))) < 1e-300 {
			for _, candidate := range accepted { // They underflowed beside a rejected option.
				weights[candidate.Text] = math.Exp(candidate.Scores.Logprob - peak)
			}
		}
		total = 0
		for _, option := range slices.Sorted(maps.Keys(weights)) { // In a fixed order, to replay.
			total += weights[option]
		}
	}
	for option := range response.Probabilities {
		response.Probabilities[option] = weights[option] / total
	}
}
