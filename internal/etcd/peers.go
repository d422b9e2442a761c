package etcd

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/client/pkg/v3/transport"
)

const peerProbeLimit = 300 * time.Millisecond

// peersSilent reports that the member's database lists peers, and none answers.
// The start-up corruption check then has nothing to compare with. It would only
// delay: etcd makes it before it answers its own peers, so members that start
// together wait 7 s for each of the others.
func (c Config) peersSilent(ctx context.Context) bool {
	urls, err := c.storedPeerURLs()
	if err != nil || len(urls) == 0 {
		return false
	}
	var config *tls.Config
	if f := c.PeerTLS; f != nil {
		if config, err = (transport.TLSInfo{CertFile: f.Cert, KeyFile: f.Key, TrustedCAFile: f.CA}).ClientConfig(); err != nil {
			return false
		}
	}
	ctx, cancel := context.WithTimeout(ctx, peerProbeLimit)
	defer cancel()
	answers := make(chan bool, len(urls))
	for _, url := range urls {
		go func() { answers <- Alive(ctx, url, config) }()
	}
	for range urls {
		if <-answers {
			return false
		}
	}
	return true
}

func (c Config) storedPeerURLs() (urls []string, err error) {
	err = viewDatabase(c.DataDir, func(tx *bbolt.Tx) error {
		members := tx.Bucket([]byte("members"))
		if members == nil {
			return nil
		}
		return members.ForEach(func(_, value []byte) error {
			var m struct {
				PeerURLs []string `json:"peerURLs"`
			}
			err := json.Unmarshal(value, &m)
			if !sharesURL(m.PeerURLs, c.PeerURLs) {
				urls = append(urls, m.PeerURLs...)
			}
			return err
		})
	})
	return urls, err
}
