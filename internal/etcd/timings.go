package etcd

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"etcd-manager/internal/model"
)

// maxMetricsBytes is far more than etcd prints before the series that we read.
const maxMetricsBytes = 4 << 20

// Tally is the sum and the count of one of etcd's histograms, since its process began.
type Tally struct{ Seconds, Count float64 }

// MeanSince is the mean of what was added after an earlier tally, if anything was.
func (t Tally) MeanSince(earlier Tally) (time.Duration, bool) {
	if t.Count <= earlier.Count {
		return 0, false
	}
	return time.Duration((t.Seconds - earlier.Seconds) / (t.Count - earlier.Count) * float64(time.Second)), true
}

// Timings is what etcd has measured of its disk, and of the round trip to each peer.
type Timings struct {
	Sync  Tally
	Peers map[model.MemberID]Tally
}

// ReadTimings asks the member's etcd for its metrics.
func (c Config) ReadTimings(ctx context.Context, tls *tls.Config) (Timings, error) {
	url := c.LocalURL
	// With URLs of their own for HTTP, the client URLs speak only gRPC.
	if separate, _, _ := strings.Cut(given(c.Env)["LISTEN_CLIENT_HTTP_URLS"], ","); separate != "" {
		url = strings.NewReplacer("//0.0.0.0:", "//127.0.0.1:", "//[::]:", "//[::1]:").Replace(separate)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(url, "/")+"/metrics", nil)
	if err != nil {
		return Timings{}, err
	}
	once := &http.Transport{TLSClientConfig: tls, DisableKeepAlives: true, DisableCompression: true, TLSHandshakeTimeout: 2 * aliveLimit}
	defer once.CloseIdleConnections()
	response, err := once.RoundTrip(request)
	if err != nil {
		return Timings{}, fmt.Errorf("reading etcd's metrics: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return Timings{}, fmt.Errorf("reading etcd's metrics: %s answers %q", url, response.Status)
	}
	return parseTimings(io.LimitReader(response.Body, maxMetricsBytes))
}

// parseTimings picks four series out of Prometheus' text format. A whole parser would
// build thousands. They come in the order of their names, so most are never read.
func parseTimings(r io.Reader) (Timings, error) {
	t := Timings{Peers: map[model.MemberID]Tally{}}
	lines := bufio.NewScanner(r)
	for lines.Scan() && !bytes.HasPrefix(lines.Bytes(), []byte("etcd_server_")) {
		if rest, ok := bytes.CutPrefix(lines.Bytes(), []byte("etcd_disk_wal_fsync_duration_seconds_")); ok {
			t.Sync = t.Sync.with(rest)
		} else if rest, ok := bytes.CutPrefix(lines.Bytes(), []byte("etcd_network_peer_round_trip_time_seconds_")); ok {
			_, label, _ := bytes.Cut(rest, []byte(`To="`))
			label, _, _ = bytes.Cut(label, []byte(`"`))
			if id, err := strconv.ParseUint(string(label), 16, 64); err == nil {
				t.Peers[model.MemberID(id)] = t.Peers[model.MemberID(id)].with(rest)
			}
		}
	}
	if err := lines.Err(); err != nil {
		return Timings{}, fmt.Errorf("reading etcd's metrics: %w", err)
	}
	return t, nil
}

// with takes in the end of a line, such as `sum{To="a1"} 0.25`.
func (t Tally) with(line []byte) Tally {
	value, err := strconv.ParseFloat(string(line[bytes.LastIndexByte(line, ' ')+1:]), 64)
	switch {
	case err != nil || value < 0 || math.IsNaN(value) || math.IsInf(value, 0):
	case bytes.HasPrefix(line, []byte("sum")):
		t.Seconds = value
	case bytes.HasPrefix(line, []byte("count")):
		t.Count = value
	}
	return t
}
