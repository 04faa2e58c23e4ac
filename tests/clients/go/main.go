// The conformance driver: reads plans as JSON on stdin, runs each one's cases through a Go client,
// and prints for each plan an array with one outcome a case, or why the client was refused.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log"
	"os"
	"slices"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"shortlist"
	"shortlist/shortlistv1"
)

type testCase struct {
	Request json.RawMessage
	Mode    string
	Timeout *float64
	Prefix  *string
	Task    *string
	Texts   []string
	Scorer  bool
	Key     bool
	Streams bool
	extraction
	modelCall
}

type outcome map[string]any

type plan struct {
	connection
	Cases []testCase
}

func main() {
	var plans []plan
	check(json.NewDecoder(os.Stdin).Decode(&plans))
	results := make([]any, len(plans))
	for i, p := range plans {
		results[i] = p.run()
	}
	check(json.NewEncoder(os.Stdout).Encode(results))
}

func (p plan) run() any {
	client, err := p.open()
	if err != nil {
		return err.Error()
	}
	defer client.Close()

	outcomes := make([]outcome, len(p.Cases))
	for i, c := range p.Cases {
		if outcomes[i], err = c.run(client); err != nil {
			outcomes[i] = failure(err)
		}
	}
	return outcomes
}

func (c testCase) run(client *shortlist.Client) (outcome, error) {
	request := &shortlistv1.GenerateRequest{}
	check(protojson.Unmarshal(c.Request, request))
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if c.Timeout != nil {
		ctx, cancel = context.WithTimeout(ctx, time.Duration(*c.Timeout*float64(time.Second)))
		defer cancel()
	}
	var options []shortlist.CallOption
	if c.Prefix != nil {
		options = append(options, shortlist.WithPrefix(*c.Prefix))
	}
	if c.Task != nil {
		task, err := shortlist.LoadTask(*c.Task)
		if err != nil {
			return nil, err
		}
		options = append(options, shortlist.WithTask(task))
	}

	if slices.Contains([]string{"embed", "rerank", "check", "info"}, c.Mode) {
		return c.askModel(ctx, client, request, options)
	}
	if c.Mode == "top" || c.Mode == "vote" {
		switch constraint := request.GetConstraint(); {
		case constraint.GetTools() != nil:
			return typed(ctx, client, c, request, func(calls []shortlist.Call) string {
				var value worded
				check(json.Unmarshal(calls[0].Arguments, &value))
				return value.Word
			})
		case constraint.GetJsonSchema() != "" || constraint.GetTemplate() != nil:
			return typed(ctx, client, c, request, func(value worded) string { return value.Word })
		default:
			return typed(ctx, client, c, request, func(text string) string { return text })
		}
	}
	if c.Scorer {
		options = append(options, shortlist.WithScorer(byLength))
	}
	if c.Mode == "extract" {
		return c.extract(ctx, cancel, client, request, options)
	}
	if c.Mode == "partials" || c.Mode == "leave" {
		return partials(shortlist.Partials[any](ctx, client, request, options...), c.Mode == "leave")
	}
	if c.Mode == "unary" {
		response, err := client.Generate(ctx, request, options...)
		if err != nil {
			return nil, err
		}
		return outcome{"response": toJSON(response)}, nil
	}
	if c.Mode == "render" {
		rendered, err := client.RenderPrompt(ctx, request, options...)
		return outcome{"text": rendered.GetText(), "tokens": rendered.GetTokens()}, err
	}
	events := []json.RawMessage{}
	for event, err := range client.Stream(ctx, request, options...) {
		if c.Mode == "cancel" && errors.Is(err, context.Canceled) {
			return outcome{"code": failure(err)["code"]}, nil
		}
		if err != nil {
			return nil, err
		}
		events = append(events, toJSON(event))
		if c.Mode == "cancel" && event.GetDelta() != nil {
			cancel()
		}
	}
	return outcome{"events": events}, nil
}

// typed runs the modes that parse their answers.
func typed[Value any](
	ctx context.Context,
	client *shortlist.Client,
	c testCase,
	request *shortlistv1.GenerateRequest,
	wordOf func(Value) string,
) (outcome, error) {
	if c.Mode == "vote" {
		return vote(ctx, client, c, request, wordOf)
	}
	return top(ctx, client, c, request, wordOf)
}

func partials(items iter.Seq2[shortlist.Partial[any], error], isLeaving bool) (outcome, error) {
	seen := [][]any{}
	for each, err := range items {
		if invalid, ok := errors.AsType[*shortlist.NoValidCandidateError](err); ok {
			return outcome{"partials": seen, "reasons": invalid.Reasons}, nil
		}
		if err != nil {
			return nil, err
		}
		seen = append(seen, []any{each.Index, each.Value, each.Text, each.Final})
		if isLeaving {
			break
		}
		if len(each.Warnings) > 0 {
			return outcome{"partials": seen, "warnings": each.Warnings}, nil
		}
	}
	return outcome{"partials": seen}, nil
}

func failure(err error) outcome {
	if invalid, ok := errors.AsType[*shortlist.NoValidCandidateError](err); ok {
		return outcome{"reasons": invalid.Reasons}
	}
	if e, ok := errors.AsType[*shortlist.Error](err); ok {
		return outcome{"code": code.Code(e.Code).String(), "message": e.Message, "field": e.Field}
	}
	panic(fmt.Sprintf("the client returned an undocumented %T: %v", err, err))
}

func toJSON(message proto.Message) json.RawMessage {
	encoded, err := protojson.Marshal(message)
	check(err)
	return encoded
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
