package kube

import (
	"fmt"
	"slices"
	"testing"

	"etcd-manager/internal/model"
)

func TestTallyNamesTheLargestParts(t *testing.T) {
	tally := NewTally()
	for key, bytes := range map[string]int64{
		"/registry/configmaps/shop/a": 500, "/registry/configmaps/shop/b": 400, "/registry/configmaps/other/a": 100,
		"/registry/secrets/a/a": 200, "/registry/secrets/b/a": 200, "/`jobs\x1b/1": 300, "plain": 1,
	} {
		tally.Add(key, bytes)
	}
	want := []model.Share{{Name: "configmaps", Namespace: "shop", Keys: 3, Bytes: 1000}, {Name: "secrets", Keys: 2, Bytes: 400}, {Name: "keys under /'jobs/", Keys: 1, Bytes: 300}}
	if got := tally.Largest(3); !slices.Equal(got, want) || tally.Bytes() != 1701 {
		t.Errorf("%d bytes in %+v", tally.Bytes(), got)
	}
	for i := range 2 * mostShares {
		tally.Add(fmt.Sprint(i, "/key"), 1)
	}
	if len(tally.shares) > mostShares+1 || tally.Largest(1)[0].Name != "other keys" {
		t.Errorf("%d shares, led by %+v", len(tally.shares), tally.Largest(1))
	}
}
