package provider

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
		{Name: "main", Provider: config.Local, VolumeRoot: root, VolumeTags: []string{"main"}},
		{Name: "events", Provider: config.Local, VolumeRoot: root, VolumeTags: []string{"events"}, Follows: "main", FollowsTags: []string{"main"}},
	}}
	var got []string
	for _, c := range d.Clusters {
		p, err := New(c, nil)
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

func TestMissingKeysAreNamed(t *testing.T) {
	for kind, variable := range map[config.Provider]string{config.Scaleway: "SCW_SECRET_KEY", config.Exoscale: "EXOSCALE_API_SECRET"} {
		t.Setenv(variable, "")
		p, err := New(config.Cluster{Provider: kind, MetadataURL: "http://127.0.0.1:1"}, nil)
		if p != nil || err == nil || !strings.Contains(err.Error(), variable) {
			t.Errorf("%s: got %v, %v", kind, p, err)
		}
	}
}
