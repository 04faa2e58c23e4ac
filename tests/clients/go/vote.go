package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"shortlist"
	"shortlist/shortlistv1"
)

var errCrash = errors.New("crashed")

// vote calls with the key and the scorer that drivers.py describes, and lists what they were asked.
func vote[Value any](
	ctx context.Context,
	client *shortlist.Client,
	c testCase,
	request *shortlistv1.GenerateRequest,
	wordOf func(Value) string,
) (outcome, error) {
	asked := []string{}
	key := func(value Value) (map[string][]rune, error) {
		word := wordOf(value)
		asked = append(asked, "key "+word)
		switch {
		case strings.Contains(word, "!"):
			return nil, errCrash
		case strings.Contains(word, "q"):
			return nil, fmt.Errorf("wrapped: %w", shortlist.Reject(word+" has a q"))
		case strings.Contains(word, "z"):
			return nil, shortlist.Reject("")
		}
		return map[string][]rune{"letters": slices.Sorted(slices.Values([]rune(word)))}, nil
	}
	scorer := func(value Value) (float64, error) {
		word := wordOf(value)
		asked = append(asked, "scorer "+word)
		switch {
		case strings.Contains(word, "!"):
			return 0, errCrash
		case strings.Contains(word, "x"):
			return 0, shortlist.Reject(word + " has an x")
		}
		return float64(len(word)), nil
	}
	var options []shortlist.CallOption
	if c.Key {
		options = append(options, shortlist.WithKey(key))
	}
	if c.Scorer {
		options = append(options, shortlist.WithFallibleScorer(scorer))
	}
	response, err := c.send(ctx, client, request, options)
	if errors.Is(err, errCrash) {
		return outcome{"crash": err.Error()}, nil
	}
	if invalid, ok := errors.AsType[*shortlist.NoValidCandidateError](err); ok {
		response, err = invalid.Response, nil
	}
	if err != nil {
		return nil, err
	}
	return outcome{"response": toJSON(response), "asked": asked}, nil
}

func (c testCase) send(
	ctx context.Context,
	client *shortlist.Client,
	request *shortlistv1.GenerateRequest,
	options []shortlist.CallOption,
) (response *shortlistv1.GenerateResponse, _ error) {
	if c.Texts != nil {
		return client.Rank(ctx, request, c.Texts, options...)
	}
	if !c.Streams {
		return client.Generate(ctx, request, options...)
	}
	for event, err := range client.Stream(ctx, request, options...) {
		if err != nil {
			return nil, err
		}
		response = event.GetResult()
	}
	return response, nil
}
