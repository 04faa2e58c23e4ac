package main

import (
	"context"
	"maps"
	"strings"

	"shortlist"
	"shortlist/shortlistv1"
)

type worded struct {
	Word string `json:"word"`
}

func byLength(word string) (float64, bool) {
	return float64(len(word)), !strings.Contains(word, "x")
}

func top[Value any](
	ctx context.Context,
	client *shortlist.Client,
	c testCase,
	request *shortlistv1.GenerateRequest,
	word func(Value) string,
) (outcome, error) {
	var options []shortlist.CallOption
	if c.Scorer {
		scorer := func(value Value) (float64, bool) { return byLength(word(value)) }
		options = append(options, shortlist.WithScorer(scorer))
	}
	response, err := c.send(ctx, client, request, options)
	if err != nil {
		return nil, err
	}
	answers, err := shortlist.Top[Value](response)
	check(err)
	var places [][]any
	var warnings [][]string
	for _, answer := range answers {
		places = append(places, []any{answer.Candidate.Index, answer.Value})
		warnings = append(warnings, append([]string{}, answer.Warnings...))
	}
	var scores []*float64
	for _, candidate := range response.Candidates {
		scores = append(scores, candidate.Scores.Score)
	}
	probabilities := map[string]float64{}
	if request.Constraint.GetChoices() != nil {
		maps.Copy(probabilities, shortlist.Probabilities(request, response))
	}
	return outcome{
		"top": places, "scores": scores, "probabilities": probabilities, "warnings": warnings,
	}, nil
}
