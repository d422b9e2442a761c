package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"etcd-manager/backup"
	"etcd-manager/cmd/etcd-manager/internal/daemon"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	"etcd-manager/internal/text"
)

func (e *exam) checkStore(ctx context.Context) {
	const check = "store"
	c := e.cluster
	e.spec = cmp.Or(e.status.Spec, c.InitialSpec)
	if c.Static != nil {
		e.spec = c.Static.Spec
	}
	s, err := c.OpenStore(e.daemon.Env)
	if err != nil {
		e.add(Fail, check, err.Error(), "correct --backup-store, or "+stores.AccessFix(c.BackupStore))
		return
	}
	if err := daemon.CheckStore(e.daemon, c, s); err != nil {
		e.add(Fail, check, err.Error(), "mount it, or correct --backup-store")
		return
	}
	files := controlfile.New(s)
	view, err := within(ctx, files.Read)
	if err != nil {
		e.add(Fail, check, err.Error(), "correct --backup-store, or "+stores.AccessFix(c.BackupStore))
		return
	}
	if owner := e.otherOwner(ctx, files, view); owner != "" {
		e.add(Fail, check, fmt.Sprintf("%s belongs to %s", s, owner), "give this cluster a --backup-store of its own, or correct --cluster-name")
		return
	}
	e.checkAccess(ctx, s)
	e.checkBackups(ctx, s)
	e.checkProtection(ctx, s)
	for _, warning := range view.Warnings {
		e.add(Warn, check, warning, "remove that file from the store")
	}
	e.checkSpec(s, view)
}

// otherOwner describes the cluster whose store this is, and is empty if it can be ours.
func (e *exam) otherOwner(ctx context.Context, files *controlfile.Files, view controlfile.View) string {
	owner := view.Owner
	if owner == "" && view.Latest != nil && e.report == nil {
		// The first release names its cluster only in the report that it keeps there.
		status, _ := within(ctx, files.Status) // Without one, the store names nobody.
		owner = status.Cluster
	}
	switch {
	case owner != "" && owner != e.cluster.Name:
		return fmt.Sprintf("the cluster %.80q", owner)
	case e.report != nil && !e.report.State.Known.Generation.Related(view.Latest):
		return fmt.Sprintf("another cluster, whose etcd token is %s", view.Latest.Token)
	}
	return ""
}

func (e *exam) checkAccess(ctx context.Context, s store.Store) {
	const check = "store"
	ctx, cancel := context.WithTimeout(ctx, remoteLimit)
	defer cancel()
	switch err := s.Probe(ctx); {
	case err != nil && !errors.Is(err, store.ErrNoDeletes):
		e.add(Fail, check, err.Error(), "let the daemon's user or key list, read and write there, or change --backup-store")
	case e.status.Backup.Error != "":
		e.add(Fail, check, "the daemon's backups fail: "+e.status.Backup.Error, "correct --backup-store, or "+stores.AccessFix(e.cluster.BackupStore))
	case err != nil:
		e.ok(check, "%s can be read and written; the key may not delete, so only a lifecycle rule removes old backups", s)
	default:
		e.ok(check, "%s can be read and written", s)
	}
}

// checkBackups opens the start of the newest backup with this node's keys.
func (e *exam) checkBackups(ctx context.Context, s store.Store) {
	const check = "store"
	c := e.cluster
	repo, err := backup.Open(s, backup.Encryption{Recipients: c.BackupRecipients, IdentityFile: c.BackupIdentityFile, Off: c.BackupUnencrypted})
	if err == nil {
		err = repo.CheckKeyPair()
	}
	if err != nil {
		e.add(Fail, check, err.Error(), "correct --backup-recipient and --backup-identity-file; `age-keygen` makes a pair")
		return
	}
	if len(c.BackupRecipients) > 0 && c.BackupIdentityFile == "" {
		e.add(Warn, check, "backups are encrypted, and this node cannot read them", "set --backup-identity-file, for restores and restore drills")
	}
	ctx, cancel := context.WithTimeout(ctx, remoteLimit)
	defer cancel()
	if err := repo.CheckEncryption(ctx); backup.IsRefusal(err) {
		e.add(Fail, check, err.Error(), "change the daemon's settings as it says: until then nothing is backed up")
	} else if err != nil {
		e.add(Fail, check, err.Error(), "correct --backup-store, or "+stores.AccessFix(e.cluster.BackupStore))
		return
	}
	holdings, err := repo.Holdings(ctx)
	if err == nil && holdings.Newest != "" {
		_, err = repo.Resolve(ctx, backup.Request{Name: holdings.Newest})
	}
	if backup.IsRefusal(err) {
		e.add(Fail, check, err.Error(), "put the key of the store's backups in --backup-identity-file, which can hold several; if the backup is damaged, `etcd-manager backup` takes another")
	} else if err != nil {
		e.add(Fail, check, err.Error(), "correct --backup-store, or "+stores.AccessFix(e.cluster.BackupStore))
	}
}

func (e *exam) checkSpec(s store.Store, view controlfile.View) {
	const check = "spec"
	fix := fmt.Sprintf("run `etcd-manager configure-cluster --backup-store %s --member-count 3`, with the count that you want", text.ShellQuote(s.String()))
	switch {
	case e.cluster.Static != nil:
	case view.SpecError != nil:
		e.add(Fail, check, view.SpecError.Error(), fix)
		return
	case view.SpecMissing && e.cluster.Kubeadm():
		e.ok(check, "it will be taken from the live members")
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
