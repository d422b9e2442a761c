//go:build linux

package faults

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
)

// makeStores gives each cluster a store, and a copy of it.
func (s *soak) makeStores() {
	link := func(dir, path string) { need.NoError(s.T, errors.Join(os.MkdirAll(dir, 0o700), os.Symlink(dir, path))) }
	var bucket string
	if s.s3 {
		server := s3server.Start(s.T)
		bucket, s.bucket = server.Bucket(s.T), server.ProxyOn(s.T, s.Listen(0))
		s.Env, s.CommandEnv = append(s.Env, s3server.Env(s.bucket.URL)...), s3server.Env(server.URL)
	}
	for _, fleet := range s.Clusters {
		c := &cluster{Cluster: fleet}
		if s.s3 {
			c.Store = "s3://" + bucket + "/" + c.Role
		} else {
			link(s.storeDir(c), c.Store)
		}
		if s.hasCopies() {
			c.copy = filepath.Join(s.T.TempDir(), c.Role)
			c.Flags = append(c.Flags, "--backup-copy="+c.copy)
			link(filepath.Join(s.copies, c.Role), c.copy)
		}
		opened, err := stores.Open(c.Store, s.CommandEnv)
		need.NoError(s.T, err)
		c.files, s.clusters = controlfile.New(opened), append(s.clusters, c)
	}
}

func (s *soak) storeDir(c *cluster) string { return filepath.Join(s.share, c.Role) }

func (s *soak) storeOutage(at target) func() {
	if !s.s3 {
		return s.takeAway(s.share)
	}
	s.bucket.Set([]s3server.Faults{{Status: http.StatusServiceUnavailable}, {Status: http.StatusForbidden}, {Hang: true}}[at.variant(3)])
	return func() { s.bucket.Set(s3server.Faults{}) }
}

func (s *soak) copyOutage(target) func() { return s.takeAway(s.copies) }

// takeAway leaves the links into a directory leading nowhere, like a share that is not mounted.
func (s *soak) takeAway(dir string) (back func()) {
	need.NoError(s.T, os.Rename(dir, dir+".away"))
	return func() { need.NoError(s.T, os.Rename(dir+".away", dir)) }
}
