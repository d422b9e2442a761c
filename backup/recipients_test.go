package backup_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"io"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"filippo.io/age"
	"golang.org/x/crypto/ssh"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/keeper"
	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
)

func TestLeavingAKeyOutNeverWritesPlain(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	node, offline := Must(age.GenerateX25519Identity()), Must(age.GenerateX25519Identity())
	sshKey := bytes.NewBuffer(pem.EncodeToMemory(Must(ssh.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, 32)), ""))))
	snapshot := func(e backup.Encryption) (string, error) {
		return keeper.New(Must(backup.Open(s, e)), Options(t)).Snapshot(t.Context(), live.Duty())
	}
	var plain bytes.Buffer
	files := []string{IdentityFile(t, offline), IdentityFile(t, node), IdentityFile(t, sshKey)}
	// A key that the store only remembers drops out as soon as a setting names another.
	opensWith := func(name, only string) {
		t.Helper()
		WantRefusal(t, restore.Export(t.Context(), s.Repo(), model.RestorePoint{Backup: name}, io.Discard, restore.Workspace{}), "it is encrypted")
		for _, file := range files {
			export := func(out io.Writer) error {
				return restore.Export(t.Context(), Must(backup.Open(s, backup.Encryption{IdentityFile: file})), model.RestorePoint{Backup: name}, out, restore.Workspace{})
			}
			if file != only {
				WantRefusal(t, export(io.Discard), "cannot be decrypted")
				continue
			}
			plain.Reset()
			Check(export(&plain))
		}
	}
	opensWith(Must(snapshot(backup.Encryption{Recipients: []string{offline.Recipient().String()}})), files[0])
	opensWith(Must(snapshot(backup.Encryption{IdentityFile: files[1]})), files[1])
	opensWith(Must(snapshot(backup.Encryption{IdentityFile: files[2]})), files[2])
	opensWith(Must(snapshot(backup.Encryption{})), files[2])
	file := filepath.Join(t.TempDir(), "snapshot.db")
	Check(os.WriteFile(file, plain.Bytes(), 0o600))
	opensWith(Must(restore.Import(t.Context(), s.Repo(), file, model.Spec{}, restore.Workspace{Dir: t.TempDir()})), files[2])

	// The first release left no record of the keys.
	Check(os.Remove(s.Path("encryption/recipients.json")))
	before := Checksums(s.Dir)
	_, err := snapshot(backup.Encryption{})
	WantRefusal(t, err, "--backup-unencrypted")
	_, err = restore.Import(t.Context(), s.Repo(), file, model.Spec{}, restore.Workspace{Dir: t.TempDir()})
	WantRefusal(t, err, "--backup-recipient")
	if !maps.Equal(Checksums(s.Dir), before) {
		t.Error("a refusal changed the store")
	}

	opensWith(Must(snapshot(backup.Encryption{IdentityFile: files[1]})), files[1])
	for _, e := range []backup.Encryption{{IdentityFile: files[1], Off: true}, {}} {
		Check(restore.Export(t.Context(), s.Repo(), model.RestorePoint{Backup: Must(snapshot(e))}, io.Discard, restore.Workspace{}))
	}
	if _, err := backup.Open(s, backup.Encryption{Recipients: []string{node.Recipient().String()}, Off: true}); err == nil {
		t.Error("a recipient went with plain backups")
	}
}

func TestRememberedKeysEncryptAnEmptiedStoreButNotAPlainOne(t *testing.T) {
	t.Parallel()
	live := Start(t, etcd.BuiltIn())
	for want, hasPlain := range map[string]bool{"/etcd.backup.gz.age": false, "/etcd.backup.gz": true} {
		s := NewStore(t)
		snapshot := func() string { return Must(keeper.New(s.Repo(), Options(t)).Snapshot(t.Context(), live.Duty())) }
		if hasPlain {
			snapshot()
		}
		s.Write("encryption/recipients.json", `{"format": 1, "recipients": ["`+Must(age.GenerateX25519Identity()).Recipient().String()+`"]}`)
		if name := snapshot(); !s.Has(name + want) {
			t.Errorf("the store got %v, want %s", s.Keys(name), want)
		}
	}
}

func TestAnEncryptedLogAfterAPlainSnapshotKeepsEncryptionOn(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	k, stop := Keep(t, s.Repo(), Options(t), live.Duty())
	defer stop()
	s.Write("encryption/recipients.json", `{"format": 1, "recipients": ["`+Must(age.GenerateX25519Identity()).Recipient().String()+`"]}`)
	s.Write(catalog.Segment{Token: "first", First: 2, Last: 2, FirstTime: time.Now(), LastTime: time.Now(), Encrypted: true}.Key(), "x")
	if name := Must(k.Snapshot(t.Context(), live.Duty())); !s.Has(name + "/etcd.backup.gz.age") {
		t.Errorf("the store got %v", s.Keys(name))
	}
}
