package member

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/pki"
	"etcd-manager/test/need"
)

// kubeadmDir is the directory of the member a, as a plain etcd leaves it.
type kubeadmDir struct {
	t         *testing.T
	layout    layout
	authority *pki.Authority
}

func newKubeadmDir(t *testing.T) kubeadmDir {
	keys := t.TempDir()
	need.NoError(t, pki.Init(keys))
	authority, err := pki.Load(pki.Options{Dir: keys, Etcd: true})
	need.NoError(t, err)
	d := kubeadmDir{t, layout(t.TempDir()), authority}
	d.found()
	return d
}

func (d kubeadmDir) found() {
	owner, err := proto.Marshal(&pb.Metadata{NodeID: new(uint64(1)), ClusterID: new(uint64(0xc1))})
	need.NoError(d.t, errors.Join(err, fsutil.MkdirAll(d.layout.path("member", "snap"))))
	log, err := wal.Create(zap.NewNop(), d.layout.path("member", "wal"), owner)
	need.NoError(d.t, err)
	need.NoError(d.t, log.Close())
	for id, name := range map[int]string{1: "a", 2: "b"} {
		entry, err := json.Marshal(map[string]any{"id": id, "name": name, "peerURLs": []string{"https://" + name + ":2380"}})
		need.NoError(d.t, err)
		d.put("members", name, string(entry))
	}
	d.put("cluster", "clusterVersion", "3.5.0")
}

func (d kubeadmDir) put(bucket, key, value string) {
	db, err := bbolt.Open(d.layout.path("member", "snap", "db"), 0o600, nil)
	need.NoError(d.t, err)
	need.NoError(d.t, errors.Join(db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists([]byte(bucket))
		if err != nil {
			return err
		}
		return b.Put([]byte(key), []byte(value))
	}), db.Close()))
}

func (d kubeadmDir) open(name model.Name, minor int) (*Member, error) {
	m, err := Open(d.t.Context(), Options{
		Cluster: "etcd", EtcdInsecure: true, URLs: plainURLs, Dir: string(d.layout), Name: name, Location: model.Location{Address: netip.MustParseAddr("127.0.0.1")},
		Authority: d.authority, Mounted: func() error { return nil }, OnChange: func() {},
		Kubeadm: &Kubeadm{Name: name, Version: model.Version{Major: 3, Minor: minor, Patch: 1}},
	})
	if err == nil {
		d.t.Cleanup(m.Close)
	}
	return m, err
}

func (d kubeadmDir) mustOpen(minor int) *Member {
	d.t.Helper()
	m, err := d.open("a", minor)
	need.NoError(d.t, err)
	return m
}

func (d kubeadmDir) refuses(name model.Name, minor int, want string) {
	d.t.Helper()
	if _, err := d.open(name, minor); !errors.Is(err, model.ErrForeign) || !strings.Contains(err.Error(), want) {
		d.t.Fatalf("got %v, want %q", err, want)
	}
}

func TestKubeadmsDataRunsOnlyAsTheMemberAndTheVersionThatItWas(t *testing.T) {
	d := newKubeadmDir(t)
	d.refuses("b", 5, `holds the data of the member "a"`)
	d.refuses("a", 7, "its cluster runs etcd 3.5")
	m := d.mustOpen(5)
	adopted := m.State()
	if !adopted.Runs() || len(m.ListedPeers()) != 2 || adopted.Known.Token() != model.Token("kubeadm-c1-"+d.authority.Fingerprint()) {
		t.Fatalf("adopted as %+v", adopted)
	}
	m.Close()
	if _, err := Inspect(string(d.layout), "etcd"); !errors.Is(err, model.ErrForeign) {
		t.Errorf("without the config: %v", err)
	}

	// It went back to kubeadm, which upgraded it.
	d.put("cluster", "clusterVersion", "3.6.0")
	d.refuses("a", 5, "its cluster runs etcd 3.6")
	if s := d.mustOpen(6).State(); s.Membership.Version.Minor != 6 || s.Disk != adopted.Disk {
		t.Errorf("it came back as %+v", s.Membership)
	}
}

func TestAClusterThatAPodFoundedAnewIsNeverTakenForOurs(t *testing.T) {
	d := newKubeadmDir(t)
	m := d.mustOpen(5)
	membership := *m.State().Membership
	need.NoError(t, m.Retire())
	kept, _ := filepath.Glob(filepath.Join(d.layout.trash(), string(membership.Token)+"@*", "member", "snap", "db"))
	if len(kept) != 1 || !isPlaceholder(d.layout.live()) || m.hasData() {
		t.Fatalf("set aside %v", kept)
	}

	need.NoError(t, os.Remove(d.layout.live()))
	d.found()
	for _, err := range []error{m.readyInPlace(membership), m.Retire()} {
		if err == nil || !strings.Contains(err.Error(), "made by another etcd") {
			t.Errorf("got %v", err)
		}
	}
	m.Close()
	d.refuses("a", 5, "was made anew")
}

func TestDataIsNotMovedFromUnderAPod(t *testing.T) {
	d := newKubeadmDir(t)
	m := d.mustOpen(5)
	pod, err := bbolt.Open(d.layout.path("member", "snap", "db"), 0o600, nil)
	need.NoError(t, err)
	defer pod.Close()
	if err := m.Retire(); err == nil || !strings.Contains(err.Error(), "an etcd still holds") || !m.hasData() {
		t.Errorf("got %v", err)
	}
}
