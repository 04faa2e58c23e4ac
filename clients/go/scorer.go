package shortlist

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"shortlist/shortlistv1"
)

// WithScorer ranks the valid answers by their values, which are parsed as by [Top]. Higher is
// better, and an answer is rejected unless ok. It is called once for each different text.
func WithScorer[Value any](score func(Value) (score float64, ok bool)) CallOption {
	return func(s *callSettings) {
		s.scorer = func(candidate *shortlistv1.Candidate) (*float64, error) {
			value, err := valueOf[Value](candidate)
			if err != nil {
				return nil, err
			}
			switch number, ok := score(value); {
			case !ok:
				return nil, nil
			case math.IsNaN(number):
				return nil, errors.New("shortlist: the scorer must give a number, not NaN")
			default:
				return &number, nil
			}
		}
	}
}

// A scorer gives nil for a candidate that it rejects.
type scorer func(*shortlistv1.Candidate) (*float64, error)

// A plan is one call's request, with what the client does to its response.
type plan struct {
	request *shortlistv1.GenerateRequest
	scorer  scorer
	top     int
}

func newPlan(request *shortlistv1.GenerateRequest, options []CallOption) (plan, error) {
	p := plan{onTask(request, options), newCallSettings(options).scorer, math.MaxInt}
	selection := p.request.GetSelection()
	if p.scorer != nil && selection.GetPrune() {
		message := "scorer: cannot go with prune, which drops candidates that it might prefer"
		return p, &Error{Code: codes.InvalidArgument, Message: message, Field: "scorer"}
	}
	if p.scorer != nil && selection.GetTop() > 0 && !selection.GetFill() {
		// The scorer makes the cut, not the server.
		p.request, p.top = proto.CloneOf(p.request), int(selection.GetTop())
		p.request.Selection.Top = nil
	}
	return p, nil
}

// rescore changes the response. One that the server did not rank comes in only if no other is left.
func (p plan) rescore(response *shortlistv1.GenerateResponse) (err error) {
	if p.scorer == nil || response.GetBest() == nil {
		return nil
	}
	valid, byText := validInOrder(response), map[string]*float64{}
	for _, candidate := range valid {
		if _, isKnown := byText[candidate.Text]; !isKnown {
			if byText[candidate.Text], err = p.scorer(candidate); err != nil {
				return err
			}
		}
		if candidate.Scores.Score = byText[candidate.Text]; candidate.Scores.Score == nil {
			candidate.Valid, candidate.InvalidReason = false, "the scorer rejected it"
		}
	}
	valid = slices.DeleteFunc(valid, func(c *shortlistv1.Candidate) bool { return !c.Valid })
	slices.SortStableFunc(valid, byScore)
	ranked := response.Ranking
	response.Ranking, response.Best = nil, nil
	for _, candidate := range valid {
		if slices.Contains(ranked, candidate.Index) && len(response.Ranking) < p.top {
			response.Ranking = append(response.Ranking, candidate.Index)
		}
	}
	if len(valid) > 0 {
		if response.Ranking == nil {
			response.Ranking = []int32{valid[0].Index}
		}
		response.Best = response.Candidates[response.Ranking[0]]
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
