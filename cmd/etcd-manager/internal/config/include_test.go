package config

import (
	"os"
	"testing"

	"etcd-manager/test/need"
)

func TestIncludedFilesNeedEncryption(t *testing.T) {
	c := Cluster{BackupIncludes: []string{"/pki"}}
	need.Error(t, c.validateIncludes(), "--backup-recipient")
	c.BackupIdentityFile = "/key"
	need.NoError(t, c.validateIncludes())
	c.BackupUnencrypted = true
	need.Error(t, c.validateIncludes(), "--backup-unencrypted")
	for _, path := range []string{"", "/", "pki", "~/pki"} {
		_, err := parseInclude(path)
		need.Error(t, err, "whole path")
	}
}

func TestAContainerIncludesTheHostsFiles(t *testing.T) {
	host := t.TempDir()
	need.NoError(t, os.Mkdir(host+"/pki", 0o700))
	need.NoError(t, os.WriteFile(host+"/real.key", []byte("key"), 0o600))
	need.NoError(t, os.Symlink("/real.key", host+"/pki/ca.key"))
	files, problems := onHost([]string{"/pki", host + "/pki"}, host).Gather()
	if len(files) != 2 || files[1].Path != "/pki/ca.key" || string(files[1].Data) != "key" || problems != nil {
		t.Errorf("gathered %+v, %q", files, problems)
	}
}
