package config

import (
	"errors"
	"path/filepath"
	"strings"

	"etcd-manager/backup/included"
	"etcd-manager/internal/fsutil"
)

func parseInclude(s string) (string, error) {
	if _, err := parseText(s); err != nil {
		return "", err
	}
	if !filepath.IsAbs(s) || filepath.Clean(s) == "/" {
		return "", errors.New("give the whole path of a file or a folder, like /etc/kubernetes/pki")
	}
	return filepath.Clean(s), nil
}

func (c *Cluster) validateIncludes() error {
	switch {
	case len(c.BackupIncludes) == 0:
	case c.BackupUnencrypted:
		return errors.New("the files of --backup-include are only ever stored encrypted: remove it, or --backup-unencrypted")
	case len(c.BackupRecipients) == 0 && c.BackupIdentityFile == "":
		return errors.New("the files of --backup-include are only ever stored encrypted: add --backup-recipient or --backup-identity-file; `age-keygen` makes a key")
	}
	return nil
}

// Included are a cluster's --backup-include. In a container they are the host's, links included.
func (d Daemon) Included(c Cluster) included.Paths {
	if !d.Containerized {
		return included.Paths{List: c.BackupIncludes}
	}
	return onHost(c.BackupIncludes, HostRoot)
}

func onHost(paths []string, root string) included.Paths {
	p := included.Paths{Locate: func(path string) string { return filepath.Join(root, fsutil.FollowLinks(root, path)) }}
	for _, path := range paths {
		if strings.HasPrefix(path, root+"/") {
			path = strings.TrimPrefix(path, root)
		}
		p.List = append(p.List, path)
	}
	return p
}
