package doctor

import (
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/text"
)

// checkExposure finds what lets others in although TLS is on.
func (e *exam) checkExposure() {
	const check = "exposure"
	c := e.cluster
	// Only a malformed pattern is an error.
	keys, _ := fs.Glob(os.DirFS(c.PKIDir), "*.key")
	for i, key := range keys {
		keys[i] = filepath.Join(c.PKIDir, key)
	}
	if open := slices.DeleteFunc(append(keys, c.BackupIdentityFile), private); len(open) > 0 {
		for i := range open {
			open[i] = text.ShellQuote(open[i])
		}
		e.add(Warn, check, "every user of this machine can read "+text.Count(len(open), "private key"), "run `chmod o-rwx "+strings.Join(open, " ")+"`")
	}
	if c.EtcdInsecure || !e.address.IsValid() {
		return
	}
	urls := c.URLs("doctor", e.address)
	for _, raw := range slices.Concat(urls.ListenClient, urls.ListenPeer) {
		if u, err := url.Parse(raw); err == nil && u.Scheme == "http" && !net.ParseIP(u.Hostname()).IsLoopback() {
			e.add(Warn, check, fmt.Sprintf("anyone who reaches %s can read and write etcd", raw), "use https in --client-urls and --peer-urls")
		}
	}
}

// private is false only for a file that others can both reach and read.
func private(file string) bool {
	path, err := filepath.EvalSymlinks(file)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil || file == "" {
		return true
	}
	for needed := fs.FileMode(0o004); ; path, needed = filepath.Dir(path), 0o001 {
		if info, err := os.Stat(path); err != nil || info.Mode()&needed == 0 {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
	}
}
