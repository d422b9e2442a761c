package keeper_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"filippo.io/age"

	"etcd-manager/backup"
	"etcd-manager/backup/keeper"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

// node is an etcd of one member whose client outlives its processes, as a manager's does.
type node struct {
	*Server
	t   *testing.T
	cfg etcd.Config
}

func startNode(t *testing.T, binary model.Binary, dataDir string) *node {
	need.Time(t)
	peer, client := []string{FreeURL(t)}, []string{FreeURL(t)}
	n := &node{t: t, cfg: etcd.Config{
		Binary: binary, Name: "a", Token: "t", DataDir: dataDir, PeerURLs: peer, ListenPeerURLs: peer, ClientURLs: client, ListenClientURLs: client,
		Env: append(NoFsync(), "ETCD_HEARTBEAT_INTERVAL=10", "ETCD_ELECTION_TIMEOUT=100"),
	}}
	api := Must(etcd.Dial(client[0], nil))
	n.Server = &Server{Client: api.Raw(), API: api, Binary: binary, DataDir: dataDir}
	n.start()
	t.Cleanup(n.Kill)
	return n
}

func (n *node) start() {
	n.Process = Must(etcd.Start(n.t.Context(), n.cfg))
	AwaitStatus(n.t, n.Server, func(s *model.EtcdStatus) bool { return s.Quorum })
}

// restart stops etcd, and starts it again after f has had its data.
func (n *node) restart(f func()) {
	n.Process.Stop(n.t.Context())
	f()
	n.start()
}

// copyDisk returns what puts the data back as it is now.
func (n *node) copyDisk() (putBack func()) {
	var copied string
	n.restart(func() { copied = CopyDir(n.t, n.DataDir) })
	return func() {
		n.restart(func() {
			Check(os.RemoveAll(n.DataDir))
			Check(os.CopyFS(n.DataDir, os.DirFS(copied)))
		})
	}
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
			live, s, opts := startNode(t, etcd.BuiltIn(), filepath.Join(t.TempDir(), "data")), NewStore(t), Options(t)
			writer, reader := s.Repo(), s.Repo()
			if c.keyless {
				key := Must(age.GenerateX25519Identity())
				writer, reader = Must(backup.Open(s, backup.Encryption{Recipients: []string{key.Recipient().String()}})), Must(backup.Open(s, backup.Encryption{IdentityFile: IdentityFile(t, key)}))
			}
			if c.logOff {
				opts.LogInterval = 0
			}
			live.Fill("/shared/", 3, 1)
			putBack := live.copyDisk()
			Must(keeper.New(writer, opts).Snapshot(t.Context(), live.Duty()))
			// The histories differ in one value, and end in the same writes.
			write := func(value string) int64 {
				live.Set("/differs", value)
				return live.Fill("/same/", 3, 1)
			}
			var k *keeper.Keeper
			stop := func() {}
			if c.running {
				k, stop = Keep(t, writer, opts, live.Duty())
			}
			end := write("first")
			if !c.running {
				k, stop = Keep(t, writer, opts, live.Duty())
			}
			if c.logOff {
				Must(k.Snapshot(t.Context(), live.Duty()))
			}
			AwaitLatest(t, reader, end)
			first := live.Dump()
			s.Down.Store(true)
			if !c.running {
				stop()
			}
			putBack()
			write("other")
			if last := live.Fill("/more/", 2, 1); c.compacts {
				live.CompactTo(last)
			}
			s.Down.Store(false)

			if c.otherSecret {
				opts.Secret = []byte("another")
			}
			if c.asked {
				Must(keeper.New(writer, opts).Snapshot(t.Context(), live.Duty()))
			}
			if !c.running {
				k, _ = Keep(t, writer, opts, live.Duty())
			}
			last := end + 2
			if !c.logOff {
				last = live.Set("/last", "x")
			}
			AwaitLatest(t, reader, last)
			SameKeys(t, Restore(t, reader, backup.Request{Name: model.LatestBackup}, live.Binary).Dump(), live.Dump())

			infos := Must(reader.List(t.Context()))
			left, shown := infos[0].Fork, k.Status().Fork
			if left == nil || left.Revision != end || left.Unproven != c.unproven || infos[len(infos)-1].Fork != nil || (shown == nil) != c.unproven || shown != nil && *shown != *left {
				t.Fatalf("the list has the fork %+v, and the status %+v, want one at revision %d", left, shown, end)
			}
			SameKeys(t, Restore(t, reader, backup.Request{Name: left.Backup, ToRevision: left.Revision}, live.Binary).Dump(), first)
		})
	}
}

func TestRestartsAndCompactionsKeepOneHistory(t *testing.T) {
	for _, version := range []string{etcdbin.V35Old, etcdbin.V35, etcdbin.V36, etcdbin.V37} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			// A restored database has an entry of etcdutl's, which the hashes must agree on too.
			origin, earlier := Start(t, Release(t, version)), NewStore(t).Repo()
			origin.Fill("/old/", 3, 1)
			Must(keeper.New(earlier, Options(t)).Snapshot(t.Context(), origin.Duty()))
			live := Restore(t, earlier, backup.Request{Name: model.LatestBackup}, origin.Binary)

			key, s := Must(age.GenerateX25519Identity()), NewStore(t)
			keyless, reader := Must(backup.Open(s, backup.Encryption{Recipients: []string{key.Recipient().String()}})), Must(backup.Open(s, backup.Encryption{IdentityFile: IdentityFile(t, key)}))
			var last int64
			turn := func(r *backup.Repository, secret string, then func()) {
				opts := Options(t)
				opts.Secret = []byte(secret)
				_, stop := Keep(t, r, opts, live.Duty())
				live.Fill("/k/", 3, 1)
				Must(live.Delete(t.Context(), "/k/0001"))
				last = live.Set("/old/0000", "changed")
				AwaitLatest(t, reader, last)
				then()
				stop()
				CopyOf(t, live)
			}
			turn(keyless, "a", func() {})
			turn(keyless, "a", func() { // As Kubernetes compacts: behind the head, and with writes to follow.
				live.CompactTo(last - 1)
				AwaitLatest(t, reader, live.Set("/k", "after the compaction"))
				AwaitLatest(t, reader, live.Set("/k", "and after the anchor"))
			})
			turn(keyless, "a", func() { live.CompactTo(last) })
			turn(reader, "a", func() {})
			turn(reader, "b", func() { live.CompactTo(last - 3) })
			turn(reader, "b", func() { live.CompactTo(last) })
			if infos := Must(reader.List(t.Context())); len(infos) != 1 || infos[0].ToRevision != last {
				t.Fatalf("the backups are %+v, want one that reaches %d", infos, last)
			}

			// With no key and no fingerprint, it goes on from a snapshot, and nothing is lost or called a fork.
			k, _ := Keep(t, keyless, Options(t), live.Duty())
			infos := Must(reader.List(t.Context()))
			Await(t, "the whole span", k, func(s model.BackupStatus) bool { return s.From.Equal(infos[0].Time) })
			if len(infos) != 2 || !infos[0].Fork.Unproven || k.Status().Fork != nil || slices.ContainsFunc(infos, func(i backup.Info) bool { return i.Generation != "first" }) {
				t.Errorf("the backups are %+v", infos)
			}
		})
	}
}
