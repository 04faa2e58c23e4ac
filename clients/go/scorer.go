package shortlist

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"shortlist/shortlistv1"
)

// WithScorer ranks the valid answers by their values, which are parsed as by [Top]. Higher is
// better. An answer is rejected unless it parses and is ok. Each different text is scored once.
func WithScorer[Value any](score func(Value) (score float64, ok bool)) CallOption {
	return func(s *callSettings) {
		s.scorer = func(candidate *shortlistv1.Candidate) verdict {
			value, err := valueOf[Value](candidate)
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

type scorer func(*shortlistv1.Candidate) verdict

// A verdict has a score, or else a rejection.
type verdict struct {
	score     *float64
	rejection string
}

// A plan is one call's request, with what the client does to its response.
type plan struct {
	request *shortlistv1.GenerateRequest
	scorer  scorer
	top     int
}

func newPlan(request *shortlistv1.GenerateRequest, options []CallOption) (plan, error) {
	request = onTask(request, options)
	selection := request.GetSelection()
	p := plan{request, newCallSettings(options).scorer, int(selection.GetTop())}
	if p.scorer != nil && selection.GetPrune() {
		message := "scorer: cannot go with prune, which drops candidates that it might prefer"
		return p, &Error{Code: codes.InvalidArgument, Message: message, Field: "scorer"}
	}
	if p.scorer != nil && selection.GetTop() > 0 && !selection.GetFill() {
		// The scorer makes the cut, not the server.
		p.request = proto.CloneOf(request)
		p.request.Selection.Top = nil
	}
	return p, nil
}

// rescore changes the response. One that the server did not rank comes in only if no other is left.
func (p plan) rescore(response *shortlistv1.GenerateResponse) error {
	if p.scorer == nil || response.GetBest() == nil {
		return nil
	}
	byText := map[string]verdict{}
	var valid, kept []*shortlistv1.Candidate
	for _, candidate := range validInOrder(response) {
		text := fmt.Sprintf("%q %q", candidate.Text, callsOf(candidate))
		own, isKnown := byText[text]
		if !isKnown {
			own = p.scorer(candidate)
			byText[text] = own
		}
		candidate.Scores.Score, candidate.InvalidReason = own.score, own.rejection
		if candidate.Valid = own.score != nil; candidate.Valid {
			valid = append(valid, candidate)
		}
		if math.IsNaN(candidate.Scores.GetScore()) {
			return errors.New("shortlist: the scorer must give a number, not NaN")
		}
	}
	slices.SortStableFunc(valid, byScore)
	for _, candidate := range valid {
		if slices.Contains(response.Ranking, candidate.Index) && (p.top == 0 || len(kept) < p.top) {
			kept = append(kept, candidate)
		}
	}
	response.Ranking, response.Best = nil, nil
	if len(valid) == 0 {
		return nil
	}
	if kept == nil {
		kept = valid[:1]
	}
	response.Best = kept[0]
	for _, candidate := range kept {
		response.Ranking = append(response.Ranking, candidate.Index)
	}
	if len(kept) < min(p.top, len(response.Candidates)) {
		warning := fmt.Sprintf("only %d of the top %d are left after scoring", len(kept), p.top)
		response.Warnings = append(response.Warnings, warning)
	}
	return nil
}

// validInOrder gives the ranking, and then those that were left out of it.
func validInOrder(response *shortlistv1.GenerateResponse) (valid []*shortlistv1.Candidate) {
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

func byScore(a, b *shortlistv1.Candidate) int {
	return cmp.Compare(b.Scores.GetScore(), a.Scores.GetScore())
}
