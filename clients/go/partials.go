package shortlist

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"reflect"

	"shortlist/shortlistv1"
)

// A Partial is the leading candidate's value so far, unverified, or at last the winner's.
type Partial[Value any] struct {
	Value Value
	Text  string
	// Index is the candidate's. When it changes, the value may change in any way.
	Index int32
	// Final marks the last item, which is the winner.
	Final bool
	// Warnings are the Response's, which say if the winner was cut short. Only the last item has them.
	Warnings []string
	// Response is what [Client.Generate] would have returned. Only the last item has it.
	Response *shortlistv1.GenerateResponse
}

// Partials streams a call, and yields the leading candidate's value whenever it changes, and last
// the winner's. It fails as [Client.Generate] would. Leaving the loop cancels the call.
//
// Values are parsed as by [Top], but that Value may be any for an answer that is only text. What has
// not been written yet is zero, and an unfinished value that does not fit Value is passed over.
func Partials[Value any](
	ctx context.Context, client *Client, request *shortlistv1.GenerateRequest, options ...CallOption,
) iter.Seq2[Partial[Value], error] {
	constraint := onTask(request, options).GetConstraint()
	return func(yield func(Partial[Value], error) bool) {
		f := follower[Value]{constraint: constraint, race: race{running: map[int32]*progress{}}}
		for event, err := range client.Stream(ctx, request, options...) {
			if err != nil {
				yield(Partial[Value]{}, err)
				return
			}
			if response := event.GetResult(); response != nil {
				if partial, err := f.final(response); !yield(partial, err) || err != nil {
					return
				}
			} else if partial, isNew := f.after(event); isNew && !yield(partial, nil) {
				return
			}
		}
	}
}

type follower[Value any] struct {
	constraint   *shortlistv1.Constraint
	race         race
	isExhaustive bool
	written      string
	value        *Value
}

func (f *follower[Value]) after(
	event *shortlistv1.StreamGenerateResponse,
) (_ Partial[Value], isNew bool) {
	switch {
	case event.GetStarted() != nil:
		f.isExhaustive = len(event.GetStarted().Seeds) == 0
	case f.isExhaustive: // Each option is a candidate, and none leads.
	case event.GetDelta() != nil:
		f.race.grow(event.GetDelta())
	case event.GetFinished() != nil:
		f.race.finish(event.GetFinished())
	}
	leader := f.race.leader
	if leader == nil || leader.written == f.written {
		return Partial[Value]{}, false
	}
	f.written = leader.written
	value, err := f.parse(f.closed(leader))
	if err != nil || reflect.DeepEqual(&value, f.value) {
		return Partial[Value]{}, false
	}
	f.value = &value
	return Partial[Value]{Value: value, Text: leader.text, Index: leader.index}, true
}

func (f *follower[Value]) final(response *shortlistv1.GenerateResponse) (Partial[Value], error) {
	best := response.Best
	if best == nil {
		return Partial[Value]{}, newNoValidCandidateError(response)
	}
	value, err := f.parse(best)
	if err != nil {
		return Partial[Value]{}, fmt.Errorf("shortlist: candidate %d: %w", best.Index, err)
	}
	return Partial[Value]{value, best.Text, best.Index, true, response.Warnings, response}, nil
}

// closed gives the candidate that the leader would be if it ended here.
func (f *follower[Value]) closed(leader *progress) *shortlistv1.Candidate {
	candidate := &shortlistv1.Candidate{Text: leader.text}
	for _, call := range leader.calls {
		arguments := cmp.Or(jsonSoFar(call.Arguments), "{}")
		candidate.ToolCalls = append(
			candidate.ToolCalls, &shortlistv1.ToolCall{Name: call.Name, Arguments: arguments})
	}
	if template := f.constraint.GetTemplate(); template != nil {
		candidate.Captures = slotsSoFar(template.Format, leader.text)
	} else if f.isJSON() && reflect.TypeFor[Value]() != reflect.TypeFor[string]() {
		candidate.Text = jsonSoFar(leader.text)
	}
	return candidate
}

func (f *follower[Value]) parse(candidate *shortlistv1.Candidate) (value Value, err error) {
	isText := !f.isJSON() && f.constraint.GetTemplate() == nil && len(candidate.ToolCalls) == 0
	if anything, ok := any(&value).(*any); ok && isText {
		*anything = candidate.Text
		return value, nil
	}
	return valueOf[Value](candidate)
}

func (f *follower[Value]) isJSON() bool {
	return f.constraint.GetJsonSchema() != "" || f.constraint.GetTools().GetAnswerSchema() != ""
}
