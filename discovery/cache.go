package discovery

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// cache holds the last known peers, so that a cluster can restart while every
// other source is down.
type cache struct {
	Peers []model.Peer `json:"peers"`
}

func readCache(path string) ([]model.Peer, error) {
	if path == "" {
		return nil, nil
	}
	c, err := fsutil.ReadJSON[cache](path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("starting without the last known peers: %w", err)
	}
	return c.Peers, nil
}

// save writes the cache if it is out of date or bad, and returns what it holds.
func (d *Discovery) save(saved []model.Peer) []model.Peer {
	d.mu.Lock()
	peers, bad := d.book.peers(), d.cacheErr != nil
	d.mu.Unlock()
	if d.opts.CacheFile == "" || !bad && slices.Equal(peers, saved) {
		return saved
	}
	err := fsutil.WriteJSON(d.opts.CacheFile, cache{Peers: peers})
	if err != nil {
		err = fmt.Errorf("saving the last known peers: %w", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cacheErr = err
	if bad != (err != nil) {
		d.changed.Send()
	}
	return peers
}
