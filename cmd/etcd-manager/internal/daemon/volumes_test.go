package daemon

import (
	"slices"
	"strings"
	"testing"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/volumes"
	"etcd-manager/volumes/local"
)

func TestTwoClustersClaimOneSlot(t *testing.T) {
	root := t.TempDir()
	// Slot 1 lacks its events volume, so a main that knows its partner passes it over.
	for _, name := range []string{"etcd-1-main", "etcd-2-main", "etcd-2-events", "etcd-3-events"} {
		if err := local.Create(root, name, []string{strings.Split(name, "-")[2]}); err != nil {
			t.Fatal(err)
		}
	}
	d := config.Daemon{StateDir: t.TempDir(), Clusters: []config.Cluster{
		{Name: "main", Provider: "local", VolumeRoot: root, VolumeTags: []string{"main"}},
		{Name: "events", Provider: "local", VolumeRoot: root, VolumeTags: []string{"events"}, Follows: "main", FollowsTags: []string{"main"}},
	}}
	var got []string
	for _, c := range d.Clusters {
		p, err := c.Provider.Kind().New(d.ProviderSettings(c))
		if err != nil {
			t.Fatal(err)
		}
		o := ClaimOptions(c, d)
		o.OnWait = func(reason string) { t.Fatalf("%s waits: %s", c.Name, reason) }
		claimed, err := volumes.Claim(t.Context(), p, o)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { claimed.Close() })
		got = append(got, claimed.Volume.Name+"@"+claimed.Address.String())
	}
	if want := []string{"etcd-2-main@127.0.0.1", "etcd-2-events@127.0.0.1"}; !slices.Equal(got, want) {
		t.Errorf("claimed %q, want %q", got, want)
	}
}
