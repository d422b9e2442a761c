package faults

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

type verb string

const (
	get  verb = "get"
	put  verb = "put"
	swap verb = "swap"
)

// unknown is the end of a write that got no answer. It may take effect at any time.
const unknown = time.Duration(math.MaxInt64)

// call is one operation on a key. Every value is written by one call only, and a
// key that does not exist holds "".
type call struct {
	client     int
	verb       verb
	begun, end time.Duration
	// value is what a put or a swap writes, the latter only over expected.
	value, expected string
	// saw is what a get returned, or what a swap found in the key.
	saw string
}

func (c call) String() string {
	end := "no answer"
	if c.end != unknown {
		end = c.end.String()
	}
	return fmt.Sprintf("client %d, %s to %s: %s value=%q expected=%q saw=%q", c.client, c.begun, end, c.verb, c.value, c.expected, c.saw)
}

func register() porcupine.Model {
	return porcupine.Model{
		Init: func() any { return "" },
		Step: func(state, input, _ any) (bool, any) {
			c := input.(call)
			switch {
			case c.verb == put:
				return true, c.value
			case c.verb == swap && c.saw == c.expected:
				return state == c.saw, c.value
			}
			return state == c.saw, state
		},
	}
}

// resolve settles the writes that got no answer, each of which would double the
// search. One whose value somebody saw has taken effect. Any other can be put after
// the history's end, where it explains nothing and contradicts nothing.
func resolve(calls []call) (known []porcupine.Operation) {
	seen := map[string]bool{}
	over := map[string]string{} // What each unanswered swap must have seen, if it took effect.
	for _, c := range calls {
		if c.verb == swap && c.end == unknown {
			over[c.value] = c.expected
		}
	}
	for _, c := range calls {
		for value := c.saw; !seen[value]; value = over[value] {
			seen[value] = true
		}
	}
	for _, c := range calls {
		if c.end == unknown {
			if !seen[c.value] {
				continue
			}
			c.saw = c.expected
		}
		known = append(known, porcupine.Operation{ClientId: c.client, Input: c, Call: int64(c.begun), Return: int64(c.end)})
	}
	return known
}

// linearizable checks the calls on one key. Running out of time is a failure.
func linearizable(calls []call, limit time.Duration) error {
	result := porcupine.CheckOperationsTimeout(register(), resolve(calls), limit)
	if result == porcupine.Ok {
		return nil
	}
	var lines []string
	for _, c := range slices.SortedFunc(slices.Values(calls), func(a, b call) int { return int(a.begun - b.begun) }) {
		lines = append(lines, c.String())
	}
	verdict := "is not linearizable"
	if result == porcupine.Unknown {
		verdict = fmt.Sprintf("could not be checked in %s", limit)
	}
	return fmt.Errorf("the history %s:\n%s", verdict, strings.Join(lines, "\n"))
}

func TestHistoriesAreJudgedRightly(t *testing.T) {
	t.Parallel()
	a, silent := call{verb: put, value: "a", begun: 1, end: 2}, call{verb: put, value: "b", begun: 3, end: unknown}
	read := func(saw string, at time.Duration) call { return call{verb: get, saw: saw, begun: at, end: at + 1} }
	for _, c := range []struct {
		name  string
		calls []call
		ok    bool
	}{
		{"a read of the last write", []call{a, read("a", 5)}, true},
		{"a lost write", []call{a, read("", 5)}, false},
		{"a value from nowhere", []call{a, read("z", 5)}, false},
		{"a silent write that lands late", []call{a, silent, read("a", 5), read("b", 7)}, true},
		{"a silent write that never lands", []call{a, silent, read("a", 5)}, true},
		{"a silent write that is undone", []call{a, silent, read("b", 5), read("a", 7)}, false},
		{"a silent swap over another value", []call{a, {verb: swap, value: "b", begun: 3, end: unknown}, read("b", 5)}, false},
		{"a silent write that only a silent swap saw", []call{a, silent, {verb: swap, value: "c", expected: "b", begun: 4, end: unknown}, read("c", 5)}, true},
		{"two swaps that both win", []call{a, {verb: swap, value: "b", expected: "a", saw: "a", begun: 3, end: 6}, {verb: swap, value: "c", expected: "a", saw: "a", begun: 4, end: 7}}, false},
	} {
		if err := linearizable(c.calls, time.Minute); (err == nil) != c.ok {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}
