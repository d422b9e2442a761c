package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/internal/model"
)

func TestVerifyAllMarksADamagedBackup(t *testing.T) {
	newOperator(t).run("verify-backup --all", exitError, "not a backup store")
	o := newOperator(t).withSample("store.tar.gz")
	o.run("verify-backup latest --all", exitUsage, "leave out the name")
	o.run("verify-backup --all", exitOK, "2 snapshots", "0 damaged")
	o.run("export-files "+t.TempDir(), exitError, "--backup-include")
	o.run("list-drills", exitOK, "no record")
	o.must(os.Truncate(filepath.Join(o.dir, kopsBackup, "etcd.backup.gz"), 1000))
	o.run("verify-backup --all", exitError, "DAMAGED "+kopsBackup+": it is truncated")
	if listed := o.run("list-backups --json", exitOK, "is damaged"); strings.Contains(listed, kopsBackup) {
		t.Errorf("it is still listed: %s", listed)
	}
	const older = "2026-12-25T09:37:03Z-000001"
	o.run("verify-backup latest", exitOK, older)
	o.must(os.Truncate(filepath.Join(o.dir, older, "etcd.backup.gz"), 1000))
	o.run("verify-backup --all", exitError, "DAMAGED "+older)
	o.run("restore-backup latest", exitError, "every backup", "is damaged")
}

func TestAnOlderManagerGetsNoRequestThatItWouldMisread(t *testing.T) {
	o := newOperator(t).withSample("store.tar.gz").withCluster("a", "b", "c", "d")
	o.run("restore-backup latest --lost-all --dry-run", exitOK, "every old member")
	o.run("restore-backup latest --lost-all", exitOK, "--lost-all")
	o.wantQueue(model.Command{Kind: model.CommandRestore, Generation: "first", Restore: model.RestorePoint{Backup: kopsBackup}, LostAll: true})
	stored, err := os.ReadFile(filepath.Join(o.dir, "control/etcd-manager/commands", string(o.view().Commands[0].ID)+".json"))
	if err != nil || !strings.Contains(string(stored), `"kind": "restore-backup-lost-all"`) {
		t.Errorf("stored %s, %v", stored, err)
	}

	o = newOperator(t).withSample("store.tar.gz").withCluster("a", "b")
	o.run("restore-backup latest --lost-all", exitError, "c, d is too old for --lost-all")
	o.run("backup --keep before", exitError, "c is too old for --keep")
	for _, name := range []string{"", "latest", "../x", "2026"} {
		o.run("backup --keep="+name, exitUsage, "cannot name a kept backup")
	}
	o.run("release-backup before", exitError, "no backup is kept as before")
	o.wantQueue()
}
