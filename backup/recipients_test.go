package backup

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

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

func TestLeavingAKeyOutNeverWritesPlain(t *testing.T) {
	t.Parallel()
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	node, offline := must(age.GenerateX25519Identity()), must(age.GenerateX25519Identity())
	sshKey := bytes.NewBuffer(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, 32)), ""))))
	snapshot := func(e Encryption) (string, error) {
		return NewKeeper(must(Open(s, e)), options(t)).Snapshot(t.Context(), live.duty())
	}
	var plain bytes.Buffer
	opensWith := func(name string, files ...string) {
		t.Helper()
		wantRefusal(t, s.repo().Export(t.Context(), model.RestorePoint{Backup: name}, io.Discard, Workspace{}), "it is encrypted")
		for _, file := range files {
			plain.Reset()
			check(must(Open(s, Encryption{IdentityFile: file})).Export(t.Context(), model.RestorePoint{Backup: name}, &plain, Workspace{}))
		}
	}
	files := []string{identityFile(t, offline), identityFile(t, node), identityFile(t, sshKey)}
	opensWith(must(snapshot(Encryption{Recipients: []string{offline.Recipient().String()}})), files[0])
	opensWith(must(snapshot(Encryption{IdentityFile: files[1]})), files[:2]...)
	opensWith(must(snapshot(Encryption{IdentityFile: files[2]})), files...)
	opensWith(must(snapshot(Encryption{})), files...)
	file := filepath.Join(t.TempDir(), "snapshot.db")
	check(os.WriteFile(file, plain.Bytes(), 0o600))
	opensWith(must(s.repo().Import(t.Context(), file, model.Spec{}, Workspace{Dir: t.TempDir()})), files...)

	// The first release left no record of the keys.
	check(os.Remove(s.path(recipientsKey)))
	before := checksums(s.dir)
	_, err := snapshot(Encryption{})
	wantRefusal(t, err, "--backup-unencrypted")
	_, err = s.repo().Import(t.Context(), file, model.Spec{}, Workspace{Dir: t.TempDir()})
	if wantRefusal(t, err, "--backup-recipient"); !maps.Equal(checksums(s.dir), before) {
		t.Error("a refusal changed the store")
	}

	opensWith(must(snapshot(Encryption{IdentityFile: files[1]})), files[1])
	for _, e := range []Encryption{{IdentityFile: files[1], Off: true}, {}} {
		check(s.repo().Export(t.Context(), model.RestorePoint{Backup: must(snapshot(e))}, io.Discard, Workspace{}))
	}
	if _, err := Open(s, Encryption{Recipients: []string{node.Recipient().String()}, Off: true}); err == nil {
		t.Error("a recipient went with plain backups")
	}
}

func TestWhoeverHasTheKeyResolvesATime(t *testing.T) {
	t.Parallel()
	live, s, key := start(t, etcd.BuiltIn()), newStore(t), must(age.GenerateHybridIdentity())
	daemon, opts := must(Open(s, Encryption{IdentityFile: identityFile(t, key)})), options(t)
	opts.LogInterval = time.Hour // So that the time falls inside one segment.
	k, stop := keep(t, daemon, opts, live.duty())
	seen := func(revision int64) time.Time {
		await(t, "the change to be seen", k, func(model.BackupStatus) (seen bool) {
			k.locked(func() { seen = k.log != nil && k.log.at() == revision })
			return seen
		})
		return time.Now()
	}
	moment, want := seen(live.fill("/before/", 15, 1)), live.dump()
	seen(live.fill("/after/", 5, 1))
	stop()

	point, w := must(s.repo().Resolve(t.Context(), Request{Name: Latest, ToTime: moment})).Point, workspace(t, live.binary)
	sameKeys(t, found(t, w, must(daemon.Prepare(t.Context(), point, w))).dump(), want)
	_, err := s.repo().Verify(t.Context(), point, w)
	wantRefusal(t, err, "--backup-identity-file")
	wantRefusal(t, s.repo().Export(t.Context(), point, io.Discard, w), "--backup-identity-file")
}
