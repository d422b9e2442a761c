package store

import (
	"errors"
	"testing"
)

func TestAListingMayReachItsLimitButNotPassIt(t *testing.T) {
	var all Pages[byte]
	if err := errors.Join(all.Add([]byte{1}), all.Add(nil), all.Add(make([]byte, MaxListed-1))); err != nil {
		t.Fatal(err)
	}
	if got := all.All(); len(got) != MaxListed || got[0] != 1 {
		t.Errorf("got %d entries, and the first is %d", len(got), got[0])
	}
	if err := all.Add([]byte{1}); !errors.Is(err, ErrTooMany) {
		t.Errorf("one more gave %v", err)
	}
}
