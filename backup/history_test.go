package backup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

// node is an etcd of one member whose client outlives its processes, as a manager's does.
type node struct {
	*server
	t   *testing.T
	cfg etcd.Config
}

func startNode(t *testing.T, binary model.Binary, dataDir string) *node {
	peer, client := []string{freeURL()}, []string{freeURL()}
	n := &node{t: t, cfg: etcd.Config{
		Binary: binary, Name: "a", Token: "t", DataDir: dataDir, PeerURLs: peer, ListenPeerURLs: peer, ClientURLs: client, ListenClientURLs: client,
		Env: append(noFsync(), "ETCD_HEARTBEAT_INTERVAL=10", "ETCD_ELECTION_TIMEOUT=100"),
	}}
	api := must(etcd.Dial(client[0], nil))
	n.server = &server{Client: api.Raw(), api: api, binary: binary, dataDir: dataDir}
	n.start()
	t.Cleanup(n.kill)
	return n
}

func (n *node) start() {
	n.process = must(etcd.Start(n.t.Context(), n.cfg))
	awaitStatus(n.t, n.server, func(s *model.EtcdStatus) bool { return s.Quorum })
}

// restart stops etcd, and starts it again after f has had its data.
func (n *node) restart(f func()) {
	n.process.Stop(n.t.Context())
	f()
	n.start()
}

// copyDisk returns what puts the data back as it is now.
func (n *node) copyDisk() (putBack func()) {
	var copied string
	n.restart(func() { copied = copyDir(n.t, n.dataDir) })
	return func() {
		n.restart(func() {
			check(os.RemoveAll(n.dataDir))
			check(os.CopyFS(n.dataDir, os.DirFS(copied)))
		})
	}
}

func (s *server) compact(revision int64) {
	must(s.Compact(context.Background(), revision, clientv3.WithCompactPhysical()))
}

func identityFile(t *testing.T, key fmt.Stringer) string {
	file := filepath.Join(t.TempDir(), "key")
	check(os.WriteFile(file, []byte(key.String()+"\n"), 0o600))
	return file
}

// awaitLatest waits until latest reaches a revision, in a history that nothing has replaced.
func awaitLatest(t *testing.T, r *Repository, revision int64) {
	t.Helper()
	need.Eventually(t, patience, "latest", func(ctx context.Context) error {
		latest, err := r.Resolve(ctx, Request{Name: Latest})
		if err == nil && latest.Revision != revision {
			err = fmt.Errorf("it is %+v, not revision %d", latest, revision)
		}
		return err
	})
}

func TestOneWriteRolledBackStartsAnotherHistory(t *testing.T) {
	for name, c := range map[string]struct{ keyless, logOff, compacts, asked, running, otherSecret, unproven bool }{
		"plain":                           {},
		"with no key":                     {keyless: true},
		"with the log off":                {logOff: true, keyless: true},
		"with no fingerprint to go by":    {otherSecret: true},
		"with a snapshot asked for first": {asked: true},
		"under a running keeper":          {running: true, keyless: true},
		"after a compaction":              {compacts: true},
		"after a compaction, with no key": {compacts: true, keyless: true, unproven: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			live, s, opts := startNode(t, etcd.BuiltIn(), filepath.Join(t.TempDir(), "data")), newStore(t), options(t)
			writer, reader := s.repo(), s.repo()
			if c.keyless {
				key := must(age.GenerateX25519Identity())
				writer, reader = must(Open(s, Encryption{Recipients: []string{key.Recipient().String()}})), must(Open(s, Encryption{IdentityFile: identityFile(t, key)}))
			}
			if c.logOff {
				opts.LogInterval = 0
			}
			live.fill("/shared/", 3, 1)
			putBack := live.copyDisk()
			must(NewKeeper(writer, opts).Snapshot(t.Context(), live.duty()))
			// The histories differ in one value, and end in the same writes.
			write := func(value string) int64 {
				live.put("/differs", value)
				return live.fill("/same/", 3, 1)
			}
			var k *Keeper
			stop := func() {}
			if c.running {
				k, stop = keep(t, writer, opts, live.duty())
			}
			end := write("first")
			if !c.running {
				k, stop = keep(t, writer, opts, live.duty())
			}
			if c.logOff {
				must(k.Snapshot(t.Context(), live.duty()))
			}
			awaitLatest(t, reader, end)
			first := live.dump()
			if s.down.Store(true); !c.running {
				stop()
			}
			putBack()
			write("other")
			if last := live.fill("/more/", 2, 1); c.compacts {
				live.compact(last)
			}
			s.down.Store(false)

			if c.otherSecret {
				opts.Secret = []byte("another")
			}
			if c.asked {
				must(NewKeeper(writer, opts).Snapshot(t.Context(), live.duty()))
			}
			if !c.running {
				k, _ = keep(t, writer, opts, live.duty())
			}
			last := end + 2
			if !c.logOff {
				last = live.put("/last", "x")
			}
			awaitLatest(t, reader, last)
			sameKeys(t, restore(t, reader, Request{Name: Latest}, live.binary).dump(), live.dump())

			infos := must(reader.List(t.Context()))
			left, shown := infos[0].Fork, k.Status().Fork
			if left == nil || left.Revision != end || left.Unproven != c.unproven || infos[len(infos)-1].Fork != nil || (shown == nil) != c.unproven || shown != nil && *shown != *left {
				t.Fatalf("the list has the fork %+v, and the status %+v, want one at revision %d", left, shown, end)
			}
			sameKeys(t, restore(t, reader, Request{Name: left.Backup, ToRevision: left.Revision}, live.binary).dump(), first)
		})
	}
}

func TestRestartsAndCompactionsKeepOneHistory(t *testing.T) {
	for _, version := range []string{etcdbin.V35Old, etcdbin.V35, etcdbin.V36, etcdbin.V37} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			// A restored database has an entry of etcdutl's, which the hashes must agree on too.
			origin, earlier := start(t, release(t, version)), newStore(t).repo()
			origin.fill("/old/", 3, 1)
			must(NewKeeper(earlier, options(t)).Snapshot(t.Context(), origin.duty()))
			live := restore(t, earlier, Request{Name: Latest}, origin.binary)

			key, s := must(age.GenerateX25519Identity()), newStore(t)
			keyless, reader := must(Open(s, Encryption{Recipients: []string{key.Recipient().String()}})), must(Open(s, Encryption{IdentityFile: identityFile(t, key)}))
			var last int64
			turn := func(r *Repository, secret string, then func()) {
				opts := options(t)
				opts.Secret = []byte(secret)
				_, stop := keep(t, r, opts, live.duty())
				live.fill("/k/", 3, 1)
				must(live.Delete(t.Context(), "/k/0001"))
				last = live.put("/old/0000", "changed")
				awaitLatest(t, reader, last)
				then()
				stop()
				copyOf(t, live)
			}
			turn(keyless, "a", func() {})
			turn(keyless, "a", func() { // As Kubernetes compacts: behind the head, and with writes to follow.
				live.compact(last - 1)
				awaitLatest(t, reader, live.put("/k", "after the compaction"))
				awaitLatest(t, reader, live.put("/k", "and after the anchor"))
			})
			turn(keyless, "a", func() { live.compact(last) })
			turn(reader, "a", func() {})
			turn(reader, "b", func() { live.compact(last - 3) })
			turn(reader, "b", func() { live.compact(last) })
			if infos := must(reader.List(t.Context())); len(infos) != 1 || infos[0].ToRevision != last {
				t.Fatalf("the backups are %+v, want one that reaches %d", infos, last)
			}

			// With no key and no fingerprint, it goes on from a snapshot, and nothing is lost or called a fork.
			k, _ := keep(t, keyless, options(t), live.duty())
			infos := must(reader.List(t.Context()))
			await(t, "the whole span", k, func(s model.BackupStatus) bool { return s.From.Equal(infos[0].Time) })
			if len(infos) != 2 || !infos[0].Fork.Unproven || k.Status().Fork != nil || slices.ContainsFunc(infos, func(i Info) bool { return i.Generation != "first" }) {
				t.Errorf("the backups are %+v", infos)
			}
		})
	}
}
