package shortlist

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	pb "shortlist/shortlistv1"
)

// WithScorer ranks the valid answers by their values, which are parsed as by [Top]. Higher is
// better. An answer is rejected if it does not parse or ok is false. Each answer is scored once.
func WithScorer[Value any](score func(Value) (score float64, ok bool)) CallOption {
	return func(s *callSettings) {
		s.scorer = func(candidate *pb.Candidate) verdict {
			value, err := valueOf[Value](candidate, false)
			if err != nil {
				return verdict{rejection: err.Error()}
			}
			if number, ok := score(value); ok {
				return verdict{score: &number}
			}
			return verdict{rejection: "the scorer rejected it"}
		}
	}
}

type scorer func(*pb.Candidate) verdict

// A verdict has a score, or else a rejection.
type verdict struct {
	score     *float64
	rejection string
}

// A plan is one call's request, and the steps from its response to the caller's.
//
// The server cannot know what a scorer will reject, so the client makes the cut at top. Usually it
// asks for the whole ranking. Under fill, top also decides how much is sampled, so there it asks
// again, with the same seed and twice the top, until enough are left.
type plan struct {
	request  *pb.GenerateRequest
	scorer   scorer
	top      int
	verdicts map[string]verdict
	started  time.Time
}

func newPlan(request *pb.GenerateRequest, options []CallOption) (plan, error) {
	request = mergedWithTask(request, options)
	selection, scorer := request.GetSelection(), newCallSettings(options).scorer
	p := plan{request, scorer, int(selection.GetTop()), map[string]verdict{}, time.Now()}
	if scorer != nil && selection.GetPrune() {
		message := "scorer: cannot go with prune, which drops candidates that it might prefer"
		return p, &Error{Code: codes.InvalidArgument, Message: message, Field: "scorer"}
	}
	if selection.GetFill() {
		p.top = max(p.top, 1)
	} else if scorer != nil && p.top > 0 {
		p.request = proto.CloneOf(request)
		p.request.Selection.Top = nil
	}
	return p, nil
}

// settle gives the response that the caller is to see, which may have no Best. It calls generate
// if too few answers of the first response are accepted.
func (p plan) settle(first *pb.GenerateResponse, generate sender) (*pb.GenerateResponse, error) {
	if p.scorer == nil || first.Best == nil {
		return first, nil
	}
	sent, kept := p.request, first
	needsMore, err := p.rank(sent, first)
	for err == nil && needsMore {
		if sent = p.widened(sent, kept); sent.TimeBudget != nil && *sent.TimeBudget <= 0 {
			markPartial(kept)
			break
		}
		var response *pb.GenerateResponse
		if response, err = generate(sent); err != nil {
			break
		}
		needsMore, err = p.rank(sent, response)
		if response.Partial && len(response.Ranking) < len(kept.Ranking) {
			markPartial(kept) // The earlier response had more time, and got further.
		} else {
			kept = response
		}
	}
	p.noteShortfall(kept)
	return kept, err
}

// rank rewrites the response to rank the answers that the scorer accepts. It reports whether those
// are too few, and the server could give more.
func (p plan) rank(sent *pb.GenerateRequest, response *pb.GenerateResponse) (bool, error) {
	valid, err := p.score(validInOrder(response))
	if err != nil {
		return false, err
	}
	shareOutProbabilities(response, valid)
	offered := response.Ranking
	kept := slices.DeleteFunc(slices.Clone(valid), func(c *pb.Candidate) bool {
		return !slices.Contains(offered, c.Index)
	})
	hadItsTop := len(offered) >= max(int(sent.GetSelection().GetTop()), 1)
	hadMore := hadItsTop && len(offered) < len(response.Candidates) && !response.Partial
	needsMore := sent.GetSelection().GetFill() && hadMore && len(kept) < p.top
	if len(kept) == 0 && len(valid) > 0 {
		kept = valid[:1] // An unranked candidate comes in only if no other is left.
	}
	if p.top > 0 {
		kept = kept[:min(p.top, len(kept))]
	}
	var best *pb.Candidate
	if len(kept) > 0 {
		best = kept[0]
	}
	response.Warnings = warningsFor(best, response)
	response.Best, response.Ranking = best, nil
	for _, candidate := range kept {
		response.Ranking = append(response.Ranking, candidate.Index)
	}
	return needsMore, nil
}

// score marks the rejected candidates as invalid, and gives the others, best first.
func (p plan) score(candidates []*pb.Candidate) (valid []*pb.Candidate, _ error) {
	for _, candidate := range candidates {
		text := fmt.Sprintf("%q %q", candidate.Text, callsOf(candidate))
		own, isKnown := p.verdicts[text]
		if !isKnown {
			own = p.scorer(candidate)
			p.verdicts[text] = own
		}
		candidate.Scores.Score, candidate.InvalidReason = own.score, own.rejection
		if candidate.Valid = own.score != nil; candidate.Valid {
			valid = append(valid, candidate)
		}
		if math.IsNaN(candidate.Scores.GetScore()) {
			return nil, errors.New("shortlist: the scorer must give a number, not NaN")
		}
	}
	slices.SortStableFunc(valid, byScore)
	return valid, nil
}

func (p plan) widened(sent *pb.GenerateRequest, response *pb.GenerateResponse) *pb.GenerateRequest {
	wider := proto.CloneOf(sent)
	wider.Seed = response.Seed
	if chat := wider.GetChat(); chat != nil && response.Date != "" {
		chat.Date = response.Date
	}
	doubled := 2 * max(sent.Selection.GetTop(), 1)
	wider.Selection.Top = proto.Int32(min(doubled, int32(len(response.Candidates))))
	if budget := p.request.TimeBudget; budget != nil {
		wider.TimeBudget = proto.Float64(*budget - time.Since(p.started).Seconds())
	}
	return wider
}

// noteShortfall replaces the server's warning, which is about the top that the server was sent.
func (p plan) noteShortfall(response *pb.GenerateResponse) {
	ranked := len(response.Ranking)
	if ranked == 0 {
		return
	}
	response.Warnings = slices.DeleteFunc(response.Warnings, func(text string) bool {
		return strings.Contains(text, " of the top ")
	})
	if ranked < min(p.top, len(response.Candidates)) {
		warning := fmt.Sprintf("only %d of the top %d are left after scoring", ranked, p.top)
		response.Warnings = append(response.Warnings, warning)
	}
}

// shareOutProbabilities gives rejected options 0, and scales the others to sum to 1 unless they are
// calibrated.
func shareOutProbabilities(response *pb.GenerateResponse, valid []*pb.Candidate) {
	if len(valid) == 0 || len(response.Probabilities) == 0 {
		response.Probabilities = nil
		return
	}
	weights, peak, total := map[string]float64{}, math.Inf(-1), 1.0
	for _, candidate := range valid {
		weights[candidate.Text] = response.Probabilities[candidate.Text]
		peak = max(peak, candidate.Scores.Logprob)
	}
	if valid[0].Scores.Probability == nil {
		if slices.Max(slices.Collect(maps.Values(weights))) < 1e-300 {
			for _, candidate := range valid { // They underflowed beside a rejected option.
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

func markPartial(response *pb.GenerateResponse) {
	response.Partial, response.Replay = true, pb.Replay_REPLAY_BEST_EFFORT
}

// validInOrder gives the ranked candidates, and then the valid ones that are not in the ranking.
func validInOrder(response *pb.GenerateResponse) (valid []*pb.Candidate) {
	for _, index := range response.Ranking {
		valid = append(valid, response.Candidates[index])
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
