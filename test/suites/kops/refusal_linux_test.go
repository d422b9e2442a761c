package kops

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func (h *host) wantExit(p *rig.Process, texts ...string) {
	h.t.Helper()
	code := p.Wait()
	if log := p.Log(); code == 0 || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(log, text) }) {
		h.t.Errorf("wanted a refusal that says %q, and got exit code %d after:\n%s", texts, code, log)
	}
}

// newerFormat rewrites one of our files as a later release might have, until undo.
func newerFormat(t *testing.T, path string) (undo func()) {
	t.Helper()
	old := read(t, path)
	write(t, path, strings.Replace(old, `"format": 1`, `"format": 99`, 1))
	return func() { write(t, path, old) }
}

func TestNewerOrForeignVolumeAndStoreAreLeftUntouched(t *testing.T) {
	onHost(t, func(h *host) {
		const volume = "/mnt/disks/main-a/mnt"
		need.NoError(t, os.MkdirAll(volume, 0o755))
		store, otherStore := t.TempDir(), t.TempDir()
		start := func(log, cluster, store string, place ...string) *rig.Process {
			return h.start(log, nil, append(place, "--cluster-name="+cluster, "--backup-store="+store, "--address=127.0.0.1", "--member-count=1", "--backup-interval=1s")...)
		}
		external := []string{"--volume-provider=external", "--volume-tag=main-"}
		client := rig.Dial(t, rig.ClientTLS(t, pkiDir), []string{"https://127.0.0.1:4001"})
		// refused runs a daemon until it says why it will not use dir.
		refused := func(dir, cluster, store, why string, conditions ...rig.Condition) {
			t.Helper()
			before := fingerprint(t, dir)
			p := start("refusing", cluster, store, external...)
			awaitStatus(t, stateDir, cluster, append(conditions, rig.Says(why))...)
			p.Stop()
			wantUntouched(t, dir, before)
		}

		p := start("other", "etcd", otherStore, "--data-dir="+t.TempDir())
		other := awaitStatus(t, stateDir, "etcd", rig.Healthy()).Generation
		h.run("--backup-store="+otherStore, "backup", "--wait")
		p.Stop()
		h.run("--backup-store="+otherStore, "restore-backup", "latest")
		p = start("first", "etcd", store, external...)
		rig.Put(t, client, "/key", "kept")
		ours := awaitStatus(t, stateDir, "etcd", rig.Healthy()).Generation
		p.Stop()

		refused(volume, "etcd-events", t.TempDir(), `belongs to etcd cluster "etcd", not "etcd-events"`)
		undo := newerFormat(t, volume+"/volume-identity.json")
		refused(volume, "etcd", store, "volume-identity.json")
		undo()

		before := fingerprint(t, volume)
		h.wantExit(start("foreign", "etcd-events", t.TempDir(), "--data-dir="+volume), volume, `belongs to the cluster "etcd"`)
		wantUntouched(t, volume, before)
		undo = newerFormat(t, volume+"/etcd-manager/member.json")
		before = fingerprint(t, volume)
		h.wantExit(start("newer", "etcd", store, external...), "member.json", "99")
		wantUntouched(t, volume, before)
		undo()

		// A bad store does not keep etcd from serving. The age lets backups fall due.
		var first model.Status
		served := rig.That("it has served for a while", func(s model.Status) bool {
			if first.Time.IsZero() {
				first = s
			}
			return s.Generation == ours && s.Time.Sub(first.Time).Seconds() > 3
		})
		refused(otherStore, "etcd", otherStore, "of another cluster, whose etcd token is "+string(other), rig.Voters(1), served)
		undo, first = newerFormat(t, filepath.Join(store, "control", "etcd-manager", "generations", "000001.json")), model.Status{}
		refused(store, "etcd", store, "000001.json", rig.Voters(1), served)
		undo()

		start("last", "etcd", store, external...)
		awaitStatus(t, stateDir, "etcd", rig.Healthy())
		if rig.Read(t, client, "/key")["/key"] != "kept" {
			t.Error("the key is lost")
		}
	})
}

func TestProvidersAndStoresThatWeLackAreRefusedByName(t *testing.T) {
	onHost(t, func(h *host) {
		p := h.start("provider", nil, "--cluster-name=etcd", "--backup-store=/mnt/store", "--volume-tag=a", "--volume-provider=alicloud")
		h.wantExit(p, `"alicloud"`, "aws", "scaleway", "external")
		h.wantExit(h.start("store", nil, "--cluster-name=etcd", "--data-dir=/mnt/data", "--backup-store=memfs://bucket/path"), "memfs", "s3", "swift", "file")
		if left := fingerprint(t, "/mnt"); len(left) != 1 {
			t.Errorf("the refusals left %v", left)
		}
	})
}
