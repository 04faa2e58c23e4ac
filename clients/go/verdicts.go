package shortlist

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	pb "shortlist/shortlistv1"
)

// WithScorer ranks the valid answers by their values, which are parsed as by [Top]. Higher is
// better. An answer is rejected if it does not parse or ok is false. Each answer is scored once.
func WithScorer[Value any](score func(Value) (score float64, ok bool)) CallOption {
	return WithFallibleScorer(func(value Value) (float64, error) {
		if number, ok := score(value); ok {
			return number, nil
		}
		return 0, &RejectedError{}
	})
}

// WithFallibleScorer is like [WithScorer], for a function that returns an error. One from [Reject]
// rejects the answer with its reason, and any other ends the call.
func WithFallibleScorer[Value any](score func(Value) (float64, error)) CallOption {
	return func(s *callSettings) { s.scorer = parsing(score) }
}

// WithKey makes the valid answers vote by what they do, such as the rows that a query returns.
// Answers vote together if [reflect.DeepEqual] finds their keys equal. With a scorer, the vote only
// breaks ties.
//
// Values are parsed as by [Top], and each answer is keyed once. An answer is rejected if it does
// not parse or the error is from [Reject]. Any other error ends the call.
func WithKey[Value, Key any](key func(Value) (Key, error)) CallOption {
	return func(s *callSettings) {
		s.key = parsing(func(value Value) (any, error) { return key(value) })
	}
}

// An examiner is a scorer or a key, as a function of the candidate.
type examiner[Result any] func(*pb.Candidate) (Result, error)

func parsing[Value, Result any](examine func(Value) (Result, error)) examiner[Result] {
	return func(candidate *pb.Candidate) (none Result, _ error) {
		value, err := valueOf[Value](candidate, false)
		if err != nil {
			return none, Reject(err.Error())
		}
		return examine(value)
	}
}

// refuseExaminers returns an error if the call has a scorer or a key, which cannot go with other.
func (s callSettings) refuseExaminers(other string) error {
	if s.scorer != nil {
		return refusal("scorer", "cannot go with "+other)
	}
	if s.key != nil {
		return refusal("key", "cannot go with "+other)
	}
	return nil
}

type verdict struct {
	rejection string
	score     float64
	// group is the same number for answers with equal keys.
	group int
}

// verdicts scores and keys each different answer of a call once, over all of its responses.
type verdicts struct {
	scorer examiner[float64]
	key    examiner[any]
	known  map[string]verdict
	// keys has the key of each group.
	keys []any
}

func (v *verdicts) mayReject() bool {
	return v.scorer != nil || v.key != nil
}

func (v *verdicts) of(candidate *pb.Candidate) verdict {
	return v.known[identityOf(candidate)]
}

// apply finds each candidate's verdict, and marks the rejected ones as invalid.
func (v *verdicts) apply(candidates []*pb.Candidate) (err error) {
	for _, candidate := range candidates {
		identity := identityOf(candidate)
		own, isKnown := v.known[identity]
		if !isKnown {
			if own, err = v.examine(candidate); err != nil {
				return err
			}
			v.known[identity] = own
		}
		if own.rejection != "" {
			candidate.Valid, candidate.InvalidReason = false, own.rejection
			candidate.Scores.Score, candidate.Scores.Agreement = nil, nil
		}
	}
	return nil
}

func (v *verdicts) examine(candidate *pb.Candidate) (own verdict, err error) {
	if v.scorer != nil {
		if own.score, err = v.scorer(candidate); err != nil {
			return rejection("scorer", err)
		}
		if math.IsNaN(own.score) {
			return own, errors.New("shortlist: the scorer must give a number, not NaN")
		}
	}
	if v.key != nil {
		key, err := v.key(candidate)
		if err != nil {
			return rejection("key", err)
		}
		own.group = v.groupOf(key)
	}
	return own, nil
}

func (v *verdicts) groupOf(key any) int {
	isEqual := func(other any) bool { return reflect.DeepEqual(key, other) }
	if group := slices.IndexFunc(v.keys, isEqual); group >= 0 {
		return group
	}
	v.keys = append(v.keys, key)
	return len(v.keys) - 1
}

// rejection turns a [*RejectedError] into a verdict, and passes any other error on.
func rejection(role string, err error) (verdict, error) {
	if rejected, ok := errors.AsType[*RejectedError](err); ok {
		return verdict{rejection: cmp.Or(rejected.Reason, "the "+role+" rejected it")}, nil
	}
	return verdict{}, err
}

// identityOf gives a text that is equal for candidates with the same text and calls.
func identityOf(candidate *pb.Candidate) string {
	return fmt.Sprintf("%q %q", candidate.Text, callsOf(candidate))
}
