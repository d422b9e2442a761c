package kops

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func TestSampleVolumesAreAdoptedAndTheirStateKeptCurrent(t *testing.T) {
	onHost(t, func(h *host) {
		c := h.sampleCluster()
		database := filepath.Join(c.members[0].dir, "data", sampleToken, "member", "snap", "db")
		before, err := os.Stat(database)
		need.NoError(t, err)
		marker := read(t, filepath.Join(c.store, "control", "etcd-cluster-created"))

		if s := c.startAll(); s.Generation != sampleToken || s.ClusterID != sampleClusterID || !maps.Equal(rig.IDs(s), sampleIDs()) {
			t.Fatalf("the status is %+v", s)
		}
		c.wantSample()
		if after, err := os.Stat(database); err != nil || !os.SameFile(before, after) {
			t.Errorf("the database was copied: %v", err)
		}
		c.wantState(sampleToken, sampleVersion, c.members...)
		for line := range strings.Lines(read(t, samplePath(t, "hosts.txt"))) {
			if !strings.Contains(line, "localhost") && !strings.Contains(read(t, "/etc/hosts"), line) {
				t.Errorf("/etc/hosts lacks %q", line)
			}
		}

		c.command("configure-cluster", "--etcd-version="+etcdbin.V37)
		c.members[0].await(rig.Runs(etcdbin.V37), rig.Voters(3), rig.Healthy())
		c.wantState(sampleToken, etcdbin.V37, c.members...)
		c.wantSample()

		c.members[2].Stop()
		c.spare.start()
		c.command("replace-member", "n3", "--wait")
		c.members[2] = c.spare
		c.members[0].await(rig.Voters(3), rig.Healthy())
		c.wantState(sampleToken, etcdbin.V37, c.members...)
		wantSampleKeys(t, c.client(c.spare))

		wantSharedFormats(t, c.store)
		if got := read(t, filepath.Join(c.store, "control", "etcd-cluster-created")); got != marker {
			t.Errorf("the marker changed from %q to %q", marker, got)
		}
	})
}

func TestMigrationOneMemberAtATimeAndBack(t *testing.T) {
	onHost(t, func(h *host) {
		c := h.sampleCluster()
		c.args = []string{"--replace-after=1s", "--backup-interval=1s"}
		n1, n2, n3 := c.members[0], c.members[1], c.members[2]
		write(t, "/etc/hosts", read(t, samplePath(t, "hosts.txt")))
		for _, m := range c.members {
			m.startPlain()
		}
		c.wantSample()
		w := rig.Write(t, c.client())
		c.spare.start()
		spareIsReady := rig.That("the spare is ready", func(s model.Status) bool { return rig.Member(s, "n4").Healthy })

		// Backups come each second, so waiting for them also outlasts --replace-after.
		c.lead(n2)
		n1.stopPlain()
		n1.start()
		n1.await(rig.Says("may still be in charge of n2, n3"), spareIsReady)
		awaitBackups(t, c.store, 2)
		c.lead(n1)
		awaitBackups(t, c.store, 3)
		c.wantUndisturbed(n2, n3)

		// Nor is one replaced while its machine is rolled, whatever the spec says.
		n2.stopPlain()
		n2.start()
		n1.await(rig.Says("may still be in charge of n3"), rig.That("n2 serves", func(s model.Status) bool { return rig.Member(s, "n2").Healthy }))
		c.lead(n1)
		n3.stopPlain()
		pids := [2]int{n1.Etcd(n1.dir), n2.Etcd(n2.dir)}
		c.command("configure-cluster", "--member-count=1", "--etcd-version="+etcdbin.V37)
		n1.await(rig.That("the spec is read", func(s model.Status) bool { return s.Spec.MemberCount == 1 }))
		awaitBackups(t, c.store, 6)
		c.command("configure-cluster", "--member-count=3", "--etcd-version="+sampleVersion)
		n1.await(rig.That("the spec is read", func(s model.Status) bool { return s.Spec.MemberCount == 3 }))
		n2.await(rig.That("the spec is read", func(s model.Status) bool { return s.Spec.MemberCount == 3 }))

		// Once one manager has seen n3, a second's absence would be enough to replace it.
		c.spare.Stop()
		n3.start()
		n1.await(rig.Voters(3), rig.Healthy())
		if now := [2]int{n1.Etcd(n1.dir), n2.Etcd(n2.dir)}; now != pids {
			t.Errorf("etcd was restarted: the PIDs were %v, and are %v", pids, now)
		}
		c.wantSample()
		c.wantState(sampleToken, sampleVersion, c.members...)

		// The way back, as the guide has it.
		n3.Stop()
		n3.startPlain()
		c.wantSample()
		c.spare.start()
		c.lead(n1)
		n1.await(spareIsReady)
		awaitBackups(t, c.store, 4)
		c.wantUndisturbed(n3)
		c.spare.Stop()
		for _, m := range []*member{n1, n2} {
			m.Stop()
			m.startPlain()
			c.wantSample()
		}
		w.Verify()
		wantSharedFormats(t, c.store)
	})
}

func (m *member) stopPlain() {
	m.Signal(syscall.SIGTERM)
	m.Wait()
}

// lead makes a member etcd's leader.
func (c *cluster) lead(to *member) {
	c.t.Helper()
	want, own := sampleIDs()[to.name], c.client(to)
	rig.Try(c.t, string(to.name)+" to lead", func(ctx context.Context) error {
		status, err := own.Status(ctx, own.Endpoints()[0])
		if err != nil || model.MemberID(status.Leader) == want {
			return err
		}
		for _, m := range c.members {
			if sampleIDs()[m.name] == model.MemberID(status.Leader) {
				leader := c.client(m)
				defer leader.Close()
				_, err = leader.MoveLeader(ctx, uint64(want))
			}
		}
		return fmt.Errorf("%x led: %w", status.Leader, err)
	})
}

// wantUndisturbed checks that plain members still run. A removed one exits.
func (c *cluster) wantUndisturbed(plain ...*member) {
	c.t.Helper()
	c.wantSample()
	for _, m := range plain {
		if !m.Running() {
			c.t.Fatalf("the etcd of %s has ended", m.name)
		}
	}
}

func TestCutEmptyOrMissingStateLosesNothing(t *testing.T) {
	onHost(t, func(h *host) {
		const missing = -1
		c := h.sampleCluster()
		whole := read(t, c.members[0].statePath())
		beforeVersion := strings.LastIndex(whole, sampleVersion) - 2
		for _, lengths := range [][3]int{{0, missing, 1}, {beforeVersion, len(whole) - 1, len(whole) / 2}, {strings.Index(whole, sampleToken) + 5, 0, missing}} {
			for i, m := range c.members {
				need.NoError(t, os.RemoveAll(filepath.Join(m.dir, "etcd-manager")))
				need.NoError(t, os.Remove(m.statePath()))
				if lengths[i] != missing {
					write(t, m.statePath(), whole[:lengths[i]])
				}
			}
			c.startAll()
			c.wantSample()
			c.wantState(sampleToken, sampleVersion, c.members...)
			c.killAll()
		}

		// The same once the volumes are ours.
		write(t, c.members[0].statePath(), "")
		write(t, c.members[1].statePath(), whole[:100])
		need.NoError(t, os.Remove(c.members[2].statePath()))
		c.startAll()
		c.wantSample()
		c.wantState(sampleToken, sampleVersion, c.members...)
	})
}

func TestStateWinsWhenUpstreamRanInBetween(t *testing.T) {
	onHost(t, func(h *host) {
		c := h.blankCluster()
		write(t, filepath.Join(c.store, "control", "etcd-cluster-spec"), `{"memberCount": 3, "etcdVersion": "3.6.18"}`)
		ours := c.startAll().Generation
		rig.Put(t, c.client(), "/registry/ours", "replaced by upstream's restore")
		c.wantState(ours, sampleVersion, c.members...)
		c.command("backup", "--wait")
		wantSharedFormats(t, c.store)
		c.killAll()

		// Upstream founds the sample's cluster. On n1 it also sets our data aside.
		n1 := c.members[0]
		need.NoError(t, os.MkdirAll(filepath.Join(n1.dir, "data-trashcan"), 0o755))
		need.NoError(t, os.Rename(filepath.Join(n1.dir, "data", string(ours)), filepath.Join(n1.dir, "data-trashcan", string(ours))))
		unpack(t, "volumes.tar.gz", c.dir)
		if s := c.startAll(); s.Generation != sampleToken {
			t.Fatalf("generation %s serves", s.Generation)
		}
		c.wantSample()
		c.wantState(sampleToken, sampleVersion, c.members...)
		for _, m := range c.members {
			if kept, _ := filepath.Glob(filepath.Join(m.dir, "data*", "*"+string(ours)+"*")); len(kept) != 1 {
				t.Errorf("of the earlier data, %s has %v", m.name, kept)
			}
		}

		// The store is still this cluster's, and our restore is no _command.json.
		c.command("backup", "--wait")
		rig.Put(t, c.client(), "/registry/later", "dropped by the restore")
		names := backups(c.store)
		c.command("restore-backup", names[len(names)-1])
		wantSharedFormats(t, c.store)
		s := n1.await(rig.That("a new generation serves", func(s model.Status) bool { return s.Generation != sampleToken }), rig.Voters(3), rig.Healthy())
		wantSampleKeys(t, c.client())
		c.wantState(s.Generation, sampleVersion, c.members...)
		wantSharedFormats(t, c.store)
	})
}

func TestQueuedRestoreWaitsForTheLastMember(t *testing.T) {
	onHost(t, func(h *host) {
		c := h.sampleCluster()
		unpack(t, "store.tar.gz", c.store)
		write(t, "/etc/hosts", read(t, samplePath(t, "hosts.txt")))
		n1, n2, n3 := c.members[0], c.members[1], c.members[2]
		n1.start()
		n2.start()
		n3.startPlain()
		c.lead(n1)
		n1.await(rig.Says("waits, since kOps' etcd-manager may still be in charge of n3"))
		c.wantUndisturbed(n3)
		rig.Put(t, c.client(), "/registry/later", "dropped by the restore")

		n3.stopPlain()
		n3.start()
		n1.await(rig.Voters(3), rig.Healthy(), rig.That("the restore is done", func(s model.Status) bool {
			return s.Generation != sampleToken && !exists(filepath.Join(c.store, sampleCommand, "_command.json"))
		}))
		wantSampleKeys(t, c.client())
	})
}
