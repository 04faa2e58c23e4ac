package shortlist

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"shortlist/shortlistv1"
)

// An Answer is a valid candidate, parsed.
type Answer[Value any] struct {
	Value     Value
	Candidate *shortlistv1.Candidate
	// Warnings are about the call, and about each way in which this answer was cut short.
	Warnings []string
}

// A Call is one call to a tool. Its id is in the candidate's ToolCalls.
type Call struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

// Top parses the whole ranking, best first. If Value is string, it is the text. If it is a slice of
// [Call], it has the calls to tools, which may be none. Any other type is filled by
// [json.Unmarshal]: from that slice if there are calls, from a template's captures, or from the text.
func Top[Value any](response *shortlistv1.GenerateResponse) ([]Answer[Value], error) {
	answers := make([]Answer[Value], len(response.GetRanking()))
	for place, index := range response.GetRanking() {
		candidate := response.Candidates[index]
		value, err := valueOf[Value](candidate)
		if err != nil {
			return nil, fmt.Errorf("shortlist: candidate %d: %w", index, err)
		}
		answers[place] = Answer[Value]{value, candidate, warningsFor(candidate, response)}
	}
	return answers, nil
}

// Probabilities gives that of every option of the request's choices. Of sampled ones, it is the
// option's share of the valid candidates. It is nil where pruning or the time budget has left no
// fair sample to count.
//
// If the choices come from a task, an option that no candidate gave is absent, and so reads as 0.
func Probabilities(
	request *shortlistv1.GenerateRequest, response *shortlistv1.GenerateResponse,
) map[string]float64 {
	best := response.GetBest()
	if best.GetScores() == nil || response.Partial || best.Seed != nil && best.Scores.Agreement == nil {
		return nil
	}
	weights, peak := map[string]float64{}, math.Inf(-1)
	for _, option := range request.GetConstraint().GetChoices().GetOptions() {
		weights[option] = 0
	}
	candidates := validInOrder(response)
	for _, candidate := range candidates {
		peak = max(peak, candidate.Scores.GetLogprob())
	}
	total := 0.0
	for _, candidate := range candidates {
		before := weights[candidate.Text]
		switch {
		case best.Scores.Probability != nil:
			weights[candidate.Text] = candidate.Scores.GetProbability()
		case candidate.Seed != nil:
			weights[candidate.Text]++
		default:
			weights[candidate.Text] = math.Exp(candidate.Scores.GetLogprob() - peak)
		}
		total += weights[candidate.Text] - before
	}
	if best.Scores.Probability == nil {
		for option := range weights {
			weights[option] /= total
		}
	}
	return weights
}

// warningsFor gives the response's, as they would be if this candidate were its Best.
func warningsFor(candidate *shortlistv1.Candidate, response *shortlistv1.GenerateResponse) []string {
	aboutTheCall := slices.DeleteFunc(slices.Clone(response.Warnings), func(text string) bool {
		return slices.Contains(response.Best.GetWarnings(), text)
	})
	return append(aboutTheCall, candidate.GetWarnings()...)
}

func callsOf(candidate *shortlistv1.Candidate) (calls []Call) {
	for _, call := range candidate.ToolCalls {
		calls = append(calls, Call{call.Name, json.RawMessage(call.Arguments)})
	}
	return calls
}

func valueOf[Value any](candidate *shortlistv1.Candidate) (value Value, err error) {
	if text, ok := any(&value).(*string); ok {
		*text = candidate.Text
		return value, nil
	}
	if calls, ok := any(&value).(*[]Call); ok {
		*calls = callsOf(candidate)
		return value, nil
	}
	data := []byte(candidate.Text)
	if calls := callsOf(candidate); calls != nil {
		data, _ = json.Marshal(calls) // The server has verified their JSON.
	}
	if candidate.Captures != nil {
		data, _ = json.Marshal(candidate.Captures) // A map of strings cannot fail.
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("it is no %T: %w", value, err)
	}
	return value, nil
}
