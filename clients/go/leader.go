package shortlist

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"shortlist/shortlistv1"
)

// Noncharacters, so that the start of a call and the end of an answer compare as text does.
const (
	breakMark = "\ufffe"
	endMark   = "\uffff"
)

// A progress is what one candidate has written.
type progress struct {
	index int32
	text  string
	calls []*shortlistv1.ToolCall
	// written is all of it, as one string to compare.
	written string
}

func (p *progress) add(delta *shortlistv1.Delta) {
	p.text += delta.Text
	for _, call := range delta.ToolCalls {
		if int(call.Index) == len(p.calls) {
			p.calls = append(p.calls, &shortlistv1.ToolCall{Name: call.Name})
		}
		p.calls[call.Index].Arguments += call.Arguments
	}
	p.written = p.text
	for _, call := range p.calls {
		p.written += breakMark + call.Name + breakMark + call.Arguments
	}
}

// A race follows the candidate that most others agree with so far. Deltas carry no scores to go by.
type race struct {
	running map[int32]*progress
	leader  *progress
}

func (r *race) grow(delta *shortlistv1.Delta) {
	if delta.Text != "" || len(delta.ToolCalls) > 0 {
		own := r.entrant(delta.Index)
		own.add(delta)
		r.challenge(own)
	}
}

func (r *race) finish(candidate *shortlistv1.Candidate) {
	own := r.entrant(candidate.Index)
	if candidate.Valid {
		own.written += endMark
		r.challenge(own)
		return
	}
	delete(r.running, own.index)
	if r.leader == own {
		r.leader = nil
	}
	r.contend()
}

func (r *race) entrant(index int32) *progress {
	if r.running[index] == nil {
		r.running[index] = &progress{index: index}
	}
	return r.running[index]
}

func (r *race) challenge(own *progress) {
	if !r.beatsLeader(own) {
		return
	}
	isJump := r.leader != nil && !strings.HasPrefix(own.written, r.leader.written)
	r.leader = own
	if isJump { // Others may be further along this way, and may never grow again.
		r.contend()
	}
}

func (r *race) contend() {
	for _, index := range slices.Sorted(maps.Keys(r.running)) {
		if own := r.running[index]; r.beatsLeader(own) {
			r.leader = own
		}
	}
}

func (r *race) beatsLeader(own *progress) bool {
	if r.leader == nil {
		return true
	}
	ours, theirs := own.written, r.leader.written
	if strings.HasPrefix(theirs, ours) {
		return false
	}
	if strings.HasPrefix(ours, theirs) {
		return true
	}
	parting := 0
	for ours[parting] == theirs[parting] {
		parting++
	}
	return r.support(ours, parting) > r.support(theirs, parting)
}

// support counts those that agree with written, up to and with the character that has this byte.
func (r *race) support(written string, at int) (count int) {
	end := at + 1
	for end < len(written) && !utf8.RuneStart(written[end]) {
		end++
	}
	for _, each := range r.running {
		if strings.HasPrefix(each.written, written[:end]) {
			count++
		}
	}
	return count
}
