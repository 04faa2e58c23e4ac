// The conformance driver: reads a plan as JSON on stdin, runs each case through the Go client, and
// prints a JSON array with one outcome a case.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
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
}

type outcome map[string]any

func main() {
	var plan struct {
		connection
		Cases []testCase
	}
	check(json.NewDecoder(os.Stdin).Decode(&plan))
	client := plan.open()
	defer client.Close()

	outcomes := make([]outcome, len(plan.Cases))
	for i, c := range plan.Cases {
		var err error
		if outcomes[i], err = c.run(client); err != nil {
			outcomes[i] = failure(err)
		}
	}
	check(json.NewEncoder(os.Stdout).Encode(outcomes))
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

	if c.Mode == "unary" {
		response, err := client.Generate(ctx, request, options...)
		if err != nil {
			return nil, err
		}
		return outcome{"response": toJSON(response)}, nil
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
