package shortlist

import (
	"encoding/json"
	"regexp"
	"strings"
)

var (
	wholeEscapes = regexp.MustCompile(
		`(?i)^(?:[^\\]|\\[^u]|\\u(?:[0-9a-cef]\w{3}|d[0-7]\w\w|d[89ab]\w\w\\ud[c-f]\w\w))*`)
	wholeNumber = regexp.MustCompile(`^-?\d+(?:\.\d+)?`)
	inFormat    = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[^{}]+`)
)

// jsonSoFar cuts unfinished JSON back to its last value, and closes what is open. It is empty if no
// value has begun.
func jsonSoFar(text string) string {
	if strings.Contains(text, `\`) {
		text = wholeEscapes.FindString(text)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	kept, read, closers, isKey := 0, 0, "", false
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		read = int(decoder.InputOffset())
		switch token {
		case json.Delim('{'):
			closers = "}" + closers
		case json.Delim('['):
			closers = "]" + closers
		case json.Delim('}'), json.Delim(']'):
			closers = closers[1:]
		default:
			if isKey {
				isKey = false
				continue
			}
		}
		kept, isKey = read, strings.HasPrefix(closers, "}")
	}
	rest := strings.TrimLeft(text[read:], ",: \t\r\n")
	if number := wholeNumber.FindString(rest); number != "" && !isKey {
		return strings.TrimSuffix(text, rest) + number + closers
	}
	if strings.HasPrefix(rest, `"`) && !isKey {
		return text + `"` + closers
	}
	return text[:kept] + closers
}

// slotsSoFar splits at the first match of each literal. Slots with none between them are left out.
func slotsSoFar(format, text string) map[string]string {
	literals, names := partsOf(format)
	slots := map[string]string{}
	rest, hasBegun := strings.CutPrefix(text, literals[0])
	if !hasBegun {
		return slots
	}
	for place, name := range names {
		after, isLast := literals[place+1], place == len(names)-1
		if after == "" && !isLast {
			continue
		}
		value, next, isFound := strings.Cut(rest, after)
		isOpen := isLast || !isFound
		if isOpen {
			held := len(after)
			for !strings.HasSuffix(rest, after[:held]) {
				held--
			}
			value = rest[:len(rest)-held]
		}
		if literals[place] != "" || place == 0 {
			slots[name] = value
		}
		if isOpen {
			break
		}
		rest = next
	}
	return slots
}

// partsOf gives the slots' names, and the literals that stand around them.
func partsOf(format string) (literals, names []string) {
	literals = []string{""}
	for _, part := range inFormat.FindAllString(format, -1) {
		switch {
		case part == "{{" || part == "}}":
			literals[len(names)] += part[:1]
		case part[0] == '{':
			literals, names = append(literals, ""), append(names, part[1:len(part)-1])
		default:
			literals[len(names)] += part
		}
	}
	return literals, names
}
