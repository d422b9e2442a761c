package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"etcd-manager/backup"
	"etcd-manager/cmd/etcd-manager/internal/locate"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

func TestListBackupsCommand(t *testing.T) {
	o := newOperator(t)
	o.run("configure-cluster --member-count 3", exitOK)
	o.run("list-backups", exitOK, "no backup")
	o.run("list-backups --json", exitOK, "[]")
	o.withSample("store.tar.gz").run("list-backups", exitOK, kopsBackup, "3.6.18")
	var infos []backup.Info
	o.must(json.Unmarshal([]byte(o.run("list-backups --json", exitOK)), &infos))
	if len(infos) != 2 || infos[1].Name != kopsBackup {
		t.Fatalf("listed %+v", infos)
	}
}

func TestAForkIsShownWithTheCommandThatRestoresIt(t *testing.T) {
	fork := &model.Fork{Backup: "left", Revision: 101}
	g := &globals{target: locate.Target{Advice: text.Locator{Store: "/store"}}}
	var list strings.Builder
	infos := []backup.Info{{Name: "older", Fork: fork}, {Name: "left", Fork: fork}, {Name: "compacted", Fork: &model.Fork{Unproven: true}}, {Name: "live"}}
	err := g.printBackups(&list, infos, time.Now())
	if out := list.String(); err != nil || strings.Count(out, "(fork ") != 2 || strings.Count(out, "`etcd-manager restore-backup left --to-revision 101 --backup-store /store`") != 1 {
		t.Errorf("%v\n%s", err, out)
	}
	o := newOperator(t)
	o.must(o.files.SetStatus(t.Context(), model.Status{Time: time.Now(), Verdict: model.Healthy, Backup: model.BackupStatus{Fork: fork}}))
	o.run("status", exitOK, "has forked", "revision 101")
}

func TestRestoreBackupPinsItsPoint(t *testing.T) {
	o := newOperator(t).withSample("store.tar.gz").withCluster("c")
	for line, want := range map[string]string{
		"":                           "say what to restore",
		"--to-revision 0":            "whole number from 1",
		"--to-time 2026-12-25T09:30": "ambiguous",
		"--to-revision 5 --to-time 2020-01-01T00:00:00Z": "not both",
	} {
		o.run("restore-backup "+line, exitUsage, want)
	}
	for line, want := range map[string]string{
		"../" + kopsBackup:               "not a backup's name",
		"2020-01-01T00:00:00Z-000001":    "there is no backup",
		"--to-time 2020-01-01T00:00:00Z": "outside the span",
		"--to-revision 5":                "outside the span",
		"latest --lost z":                "z is not a member",
	} {
		o.run("restore-backup "+line, exitError, want)
	}
	o.run("restore-backup latest --lost c", exitOK, "the state of 2026-12-25T09:37:32Z", kopsBackup)
	o.must(o.files.SetSpec(t.Context(), model.Spec{MemberCount: 3, EtcdVersion: model.Version{Major: 3, Minor: 5, Patch: 37}}))
	o.run("restore-backup latest", exitError, "too new for the spec's 3.5.37")
	o.wantQueue(model.Command{Kind: model.CommandRestore, Generation: "first", Restore: model.RestorePoint{Backup: kopsBackup}, Lost: []model.Name{"c"}})
}

func TestVerifyBackupCommand(t *testing.T) {
	verify := "verify-backup --etcd-dir " + t.TempDir()
	newOperator(t).withSample("store-3.5.tar.gz").run(verify+" --json", exitOK, `"keys": 201`, `"revision": 202`)

	o := newOperator(t).withSample("store.tar.gz")
	o.run(verify, exitOK, kopsBackup, "201 keys", "revision 202")
	o.must(os.Truncate(filepath.Join(o.dir, kopsBackup, "etcd.backup.gz"), 1000))
	o.run(verify, exitError, kopsBackup, "truncated")
	out := t.TempDir()
	o.run("export-backup latest "+out+"/snapshot.db", exitError, "truncated")
	if left, _ := os.ReadDir(out); len(left) > 0 {
		t.Fatalf("a failed export left %v", left)
	}
}

func TestExportThenImportEncrypted(t *testing.T) {
	from, to, dir := newOperator(t).withSample("store.tar.gz"), newOperator(t), t.TempDir()
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	file, keyFile := dir+"/snapshot.db", dir+"/key"
	from.run("export-backup latest "+file, exitOK, "Wrote")
	from.run("export-backup latest "+file, exitError, "exists")
	if data, err := os.ReadFile(file); err != nil || string(data) != from.run("export-backup "+kopsBackup+" -", exitOK) {
		t.Fatalf("the file differs from standard output: %v", err)
	}

	key, err := age.GenerateX25519Identity()
	to.must(err)
	to.must(os.WriteFile(keyFile, []byte(key.String()), 0o600))
	to.run("import-backup "+keyFile, exitError, "cannot be imported")
	name := strings.Fields(to.run("import-backup "+file+" --backup-recipient "+key.Recipient().String(), exitOK, "Imported as"))[2]
	to.run("import-backup "+file+" --dry-run", exitOK, "Nothing was changed")
	to.run("list-backups", exitOK, name, "encrypted", " 202 ")
	to.run("verify-backup --etcd-dir "+dir, exitError, "--backup-identity-file")
	to.run("verify-backup --etcd-dir "+dir+" --backup-identity-file "+keyFile, exitOK, "201 keys")
	to.run("restore-backup --to-revision 202", exitOK, "no spec")
	to.wantQueue(model.Command{Kind: model.CommandRestore, Restore: model.RestorePoint{Backup: name}})
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Fatalf("left %v in TMPDIR", left)
	}
}
