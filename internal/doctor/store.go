package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"etcd-manager/backup"
	"etcd-manager/internal/control"
	"etcd-manager/internal/store"
)

const storeFix = "correct --backup-store; for S3, create the bucket, and set S3_ENDPOINT, S3_REGION, S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY to a key that may list, read, write and delete"

func (e *exam) checkStore(ctx context.Context) {
	const check = "store"
	c := e.cluster
	if e.spec = cmp.Or(e.status.Spec, c.InitialSpec); c.Static != nil {
		e.spec = c.Static.Spec
	}
	s, err := store.Open(c.BackupStore)
	if err != nil {
		e.add(Fail, check, err.Error(), storeFix)
		return
	}
	if _, err := backup.Open(s, backup.Encryption{Recipients: c.BackupRecipients, IdentityFile: c.BackupIdentityFile, Off: c.BackupUnencrypted}); err != nil {
		e.add(Fail, check, err.Error(), "correct --backup-recipient and --backup-identity-file; `age-keygen` makes a pair")
	} else if len(c.BackupRecipients) > 0 && c.BackupIdentityFile == "" {
		e.add(Warn, check, "backups are encrypted, and this node cannot read them", "set --backup-identity-file, for restores and restore drills")
	}
	view, err := within(ctx, control.New(s).Read)
	if err != nil {
		e.add(Fail, check, err.Error(), storeFix)
		return
	}
	e.checkWriting(s)
	for _, warning := range view.Warnings {
		e.add(Warn, check, warning, "remove that file from the store")
	}
	e.checkSpec(s, view)
}

// checkWriting asks the filesystem or the daemon, since trying would be a change.
func (e *exam) checkWriting(s store.Store) {
	const check = "store"
	dir, isDir := strings.CutPrefix(s.String(), "file://")
	var unusable error
	if isDir {
		unusable = usableDir(dir)
	}
	switch {
	case unusable != nil:
		e.add(Fail, check, unusable.Error(), "let the daemon's user write there, or change --backup-store")
	case e.status.Backup.Error != "":
		e.add(Fail, check, "the daemon's backups fail: "+e.status.Backup.Error, storeFix)
	case isDir:
		e.ok(check, "%s can be read and written", s)
	default:
		e.ok(check, "%s can be read; writing was not tried", s)
	}
}

func (e *exam) checkSpec(s store.Store, view control.View) {
	const check = "spec"
	fix := fmt.Sprintf("run `etcd-manager configure-cluster --backup-store %s --member-count 3`, with the count that you want", s)
	switch {
	case e.cluster.Static != nil:
	case view.SpecError != nil:
		e.add(Fail, check, view.SpecError.Error(), fix)
		return
	case view.SpecMissing && e.spec.MemberCount == 0:
		e.add(Fail, check, "the store has none, so no cluster will form", fix)
		return
	case !view.SpecMissing:
		e.spec = view.Spec
	}
	switch count := e.spec.MemberCount; {
	case count > 1 && e.address.IsLoopback() && !e.cluster.Address.IsValid():
		e.add(Warn, check, fmt.Sprintf("it asks for %d members, and other machines cannot reach %s", count, e.address), "set --address")
	case e.spec.Warning() != "":
		e.add(Warn, check, e.spec.Warning(), fix)
	default:
		e.ok(check, "the member count is %d", count)
	}
}
