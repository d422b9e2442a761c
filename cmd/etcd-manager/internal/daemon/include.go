package daemon

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"path/filepath"

	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/internal/fsutil"
)

// includeSecret keys the names of the included files in the store. Without TLS there is no CA
// to derive it from, so each node has one of its own. Losing that only has the files stored again.
func (n *node) includeSecret() []byte {
	if len(n.cfg.BackupIncludes) == 0 {
		return nil
	}
	if secret := n.authority.Secret(backup.FilesSecret); secret != nil {
		return secret
	}
	fresh, path := []byte(rand.Text()), filepath.Join(n.daemon.StateDir, "include-secret")
	secret, err := fsutil.ReadFile(path, int64(len(fresh)))
	if len(secret) == len(fresh) {
		return secret
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = fsutil.WriteFile(path, fresh, 0o600)
	}
	if err != nil {
		klog.Background().Error(err, "The files of --backup-include will be stored again at each start")
	}
	return fresh
}
