package shortlist

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	pb "shortlist/shortlistv1"
)

// An Answer is a valid candidate, parsed.
type Answer[Value any] struct {
	Value     Value
	Candidate *pb.Candidate
	// Warnings has those about the call, and one for each way in which this answer was cut short.
	Warnings []string
}

// A Call is one call to a tool. Its id is in the candidate's ToolCalls.
type Call struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

// A Partial is the leading candidate's unverified answer so far, or if Final, the winner's.
type Partial[Value any] struct {
	Value Value
	Text  string
	// Index is the candidate's index. When it changes, the value may change in any way.
	Index int32
	// Final marks the last item, which is the winner.
	Final bool
	// Warnings say whether the winner was cut short. Only the last item has them.
	Warnings []string
	// Response is what [Client.Generate] would have returned. Only the last item has it.
	Response *pb.GenerateResponse
}

// Top parses the whole ranking, best first. If Value is string, it is the text. If it is a slice of
// [Call], it has the calls to tools, which may be none. Any other type is filled by
// [json.Unmarshal]: from that slice if there are calls, from a template's captures, or from the text.
func Top[Value any](response *pb.GenerateResponse) ([]Answer[Value], error) {
	answers := make([]Answer[Value], len(response.GetRanking()))
	for place, index := range response.GetRanking() {
		candidate := response.Candidates[index]
		value, err := valueOf[Value](candidate, false)
		if err != nil {
			return nil, fmt.Errorf("shortlist: candidate %d: %w", index, err)
		}
		answers[place] = Answer[Value]{value, candidate, warningsFor(candidate, response)}
	}
	return answers, nil
}

// Probabilities gives the probability of each option, for a request whose constraint is choices. It
// is the response's field of that name, and is nil if pruning or the time budget left a biased pool.
func Probabilities(_ *pb.GenerateRequest, response *pb.GenerateResponse) map[string]float64 {
	return response.GetProbabilities()
}

// Locator returns a function that converts a span of text, which the server gives in code points,
// to the offsets in bytes for text[start:end]. The text is a request's source, or the document of
// [Client.Extract]. Locator reads all of it, so make one for each text, and use it for every span.
func Locator(text string) func(*pb.Span) (start, end int) {
	offsets := make([]int, 0, utf8.RuneCountInString(text)+1)
	for offset := range text {
		offsets = append(offsets, offset)
	}
	offsets = append(offsets, len(text))
	return func(span *pb.Span) (start, end int) {
		return offsets[span.GetStart()], offsets[span.GetEnd()]
	}
}

// Partials streams a call, and yields the leading candidate's value whenever it changes, and last
// the winner's. It fails as [Client.Generate] would. Leaving the loop cancels the call.
//
// Values are parsed as by [Top], and Value may also be any for an answer that is only text. A field
// that has not been written yet is zero. An unfinished value that does not fit Value is skipped.
func Partials[Value any](
	ctx context.Context, client *Client, request *pb.GenerateRequest, options ...CallOption,
) iter.Seq2[Partial[Value], error] {
	asking := &pb.GenerateRequest{Partials: true}
	proto.Merge(asking, request)
	constraint := mergedWithTask(asking, options).GetConstraint()
	return func(yield func(Partial[Value], error) bool) {
		var shown *Value
		hasCalls := map[int32]bool{}
		for event, err := range client.Stream(ctx, asking, options...) {
			if err != nil {
				yield(Partial[Value]{}, err)
			} else if delta := event.GetDelta(); len(delta.GetToolCalls()) > 0 {
				hasCalls[delta.Index] = true
			} else if sent := event.GetPartial(); sent != nil {
				value, err := valueSoFar[Value](sent, hasCalls[sent.Index])
				if err != nil || reflect.DeepEqual(&value, shown) {
					continue
				}
				shown = &value
				if !yield(Partial[Value]{Value: value, Text: sent.Text, Index: sent.Index}, nil) {
					return
				}
			} else if response := event.GetResult(); response != nil {
				if last, err := finalPartial[Value](constraint, response); !yield(last, err) || err != nil {
					return
				}
			}
		}
	}
}

func valueSoFar[Value any](sent *pb.Partial, hasCalls bool) (value Value, _ error) {
	if _, wantsCalls := any(&value).(*[]Call); wantsCalls && !hasCalls {
		return value, nil
	}
	if setText(&value, sent.Text, sent.Json == "") {
		return value, nil
	}
	err := json.Unmarshal([]byte(cmp.Or(sent.Json, sent.Text)), &value)
	return value, err
}

func finalPartial[Value any](c *pb.Constraint, response *pb.GenerateResponse) (Partial[Value], error) {
	best := response.Best
	if best == nil {
		return Partial[Value]{}, newNoValidCandidateError(response)
	}
	isJSON := c.GetJsonSchema() != "" || c.GetTools().GetAnswerSchema() != ""
	isOnlyText := !isJSON && c.GetTemplate() == nil && len(best.ToolCalls) == 0
	value, err := valueOf[Value](best, isOnlyText)
	if err != nil {
		return Partial[Value]{}, fmt.Errorf("shortlist: candidate %d: %w", best.Index, err)
	}
	return Partial[Value]{value, best.Text, best.Index, true, response.Warnings, response}, nil
}

// setText sets a string to the text, and also an any if the answer is only text. It reports whether
// it set the value.
func setText(value any, text string, isOnlyText bool) bool {
	if target, ok := value.(*string); ok {
		*target = text
	} else if target, ok := value.(*any); ok && isOnlyText {
		*target = text
	} else {
		return false
	}
	return true
}

// warningsFor gives the warnings that the response would have if this candidate were its Best.
func warningsFor(candidate *pb.Candidate, response *pb.GenerateResponse) []string {
	aboutTheCall := slices.DeleteFunc(slices.Clone(response.Warnings), func(text string) bool {
		return slices.Contains(response.Best.GetWarnings(), text)
	})
	return append(aboutTheCall, candidate.GetWarnings()...)
}

func callsOf(candidate *pb.Candidate) (calls []Call) {
	for _, call := range candidate.ToolCalls {
		calls = append(calls, Call{call.Name, json.RawMessage(call.Arguments)})
	}
	return calls
}

func valueOf[Value any](candidate *pb.Candidate, isOnlyText bool) (value Value, err error) {
	if setText(&value, candidate.Text, isOnlyText) {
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
