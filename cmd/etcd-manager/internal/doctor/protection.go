package doctor

import (
	"context"
	"fmt"
	"strings"

	"etcd-manager/backup"
	"etcd-manager/backup/included"
	"etcd-manager/internal/store"
	"etcd-manager/internal/text"
)

// checkProtection says what guards the backups. Only a bucket that anyone can read is a fault.
func (e *exam) checkProtection(ctx context.Context, s store.Store) {
	const check = "protection"
	c := e.cluster
	sealed := store.Unknown
	if repo, err := backup.Open(s, backup.Encryption{Recipients: c.BackupRecipients, IdentityFile: c.BackupIdentityFile, Off: c.BackupUnencrypted}); err == nil {
		sealed, _ = within(ctx, repo.Encrypts) // checkBackups reports either error.
	}
	bucket, isBucket := s.(store.Describer)
	if !isBucket {
		e.ok(check, "encrypted by etcd-manager: %s; a directory has no versions or locks, and is as private as its filesystem", answer(sealed))
		return
	}
	p, err := within(ctx, bucket.Protection)
	if err != nil {
		e.add(Warn, check, "how the bucket is set up cannot be told: "+err.Error(), "repeat this once the store answers")
		return
	}
	e.judgeProtection(p, sealed)
}

func (e *exam) judgeProtection(p store.Protection, sealed store.Answer) {
	const check = "protection"
	locked := answer(p.Locked)
	if p.LockedFor > 0 {
		locked += ", for " + text.Age(p.LockedFor)
	}
	detail := fmt.Sprintf("versioned: %s; locked: %s; encrypted by etcd-manager: %s; encrypted by the bucket: %s; open to the public: %s",
		answer(p.Versioned), locked, answer(sealed), answer(p.Encrypted), answer(p.Public))
	switch {
	case p.Public != store.Yes:
		e.ok(check, "%s", detail)
	case sealed == store.Yes:
		e.add(Warn, check, detail, "remove the bucket's public access")
	default:
		e.add(Fail, check, detail, "remove the bucket's public access, and replace the cluster's Secrets: anyone may have read them")
	}
}

func answer(a store.Answer) string {
	if a == store.Unknown {
		return "unknown"
	}
	return string(a)
}

// checkIncludes reads this node's files, which are stored only while it takes the backups.
func (e *exam) checkIncludes() {
	const check, shown = "included files", 5
	if len(e.cluster.BackupIncludes) == 0 {
		return
	}
	files, problems := e.daemon.Included(e.cluster).Gather()
	if len(problems) > 0 {
		e.add(Fail, check, strings.Join(problems[:min(len(problems), shown)], "; "), "correct --backup-include, or let the daemon's user read it; backups go on without it")
		return
	}
	size := 0
	for _, f := range files {
		size += len(f.Data)
	}
	e.ok(check, "%d files and folders can be read: %s of at most %s", len(files), text.Size(int64(size)), text.Size(included.MaxBytes))
}
