package faults

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/peerapi"
	"etcd-manager/internal/pki"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// The limits that docs/reference/networking.md states.
const (
	maxConnections = 128 // Before the handshake ends, and again after.
	handshakeLimit = 5 * time.Second
	requestLimit   = 10 * time.Second
	maxHeader      = 12 << 10
	maxBody        = 1 << 20
)

const (
	floodSize = 3 * maxConnections
	// lateness is what a busy machine may add to a limit.
	lateness    = 10 * time.Second
	apiProtocol = "etcd-manager-api/1"
	requestHead = "POST /v1/wake HTTP/1.1\r\nHost: flood\r\n"
)

// flood opens connections to the managers' port of one node of the test's own cluster.
type flood struct {
	t      *testing.T
	c      *rig.Cluster
	victim *rig.Node
	port   netip.AddrPort
	tls    *tls.Config
	writer *rig.Writer
	// peer is a manager at another address, as which the test calls.
	peer func() *peerapi.Transport
	// baseline is how many descriptors the daemon had before.
	baseline int
}

func TestFloodOnTheManagersPortIsRefusedWithinTheLimits(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	f := newFlood(t, c, c.WithRole(model.RoleLeader))
	before, etcd := c.Await(rig.Voters(3)), f.victim.EtcdPID()

	// A TLS record that never ends, and requests that never do.
	f.hold("outside", handshakeLimit, f.dial, "", "\x16\x03\x01\x3f\x00")
	f.hold("admitted callers", requestLimit, f.admit, "", requestHead+"X: ", requestHead+"Content-Length: 9999\r\n\r\n")
	for range 10 {
		f.refused(http.StatusRequestEntityTooLarge, fmt.Sprintf("Content-Length: %d\r\n\r\n", maxBody+1))
		f.refused(http.StatusRequestEntityTooLarge, "Transfer-Encoding: chunked\r\n\r\nffffff\r\n"+strings.Repeat(" ", 2*maxBody))
		f.refused(http.StatusRequestHeaderFieldsTooLarge, "X: "+strings.Repeat("x", maxHeader+1))
	}
	f.undisturbed()

	f.writer.Verify()
	after := c.Await(rig.Voters(3), rig.Healthy())
	if f.victim.EtcdPID() != etcd || fmt.Sprint(rig.IDs(after)) != fmt.Sprint(rig.IDs(before)) {
		t.Errorf("etcd was restarted, or the members changed from %v to %v", rig.IDs(before), rig.IDs(after))
	}
	if lines := strings.Count(f.victim.Log(), "Refused connections"); lines != 1 {
		t.Errorf("%d log lines are about refused connections, want 1", lines)
	}
	t.Logf("the longest pause between writes was %s, and the daemon ends with %d MiB", f.writer.LongestStall(), f.victim.AnonymousMemory()>>20)
}

func newFlood(t *testing.T, c *rig.Cluster, victim *rig.Node) *flood {
	authority, err := pki.Load(pki.Options{Dir: c.PKI, Managers: true, Duration: time.Hour})
	need.NoError(t, err)
	server, client := authority.ManagerTLS("etcd", "flood")
	f := &flood{t: t, c: c, victim: victim, port: netip.AddrPortFrom(victim.Address, rig.ManagerPort), tls: client.Clone(), writer: rig.Write(t, c.Client(victim))}
	f.tls.NextProtos, f.tls.ServerName = []string{apiProtocol}, victim.Address.String()
	f.peer = func() *peerapi.Transport {
		transport, err := peerapi.Listen(netip.AddrPortFrom(c.Address(201), 0), "etcd", server, client)
		need.NoError(t, err)
		return transport
	}
	f.baseline = f.descriptors()
	return f
}

func (f *flood) descriptors() int {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", f.victim.PID()))
	need.NoError(f.t, err)
	return len(entries)
}

func (f *flood) dial() net.Conn {
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(f.c.Address(200), 0)), Timeout: rig.Patience}
	conn, err := dialer.DialContext(f.t.Context(), "tcp", f.port.String())
	need.NoError(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// admit shakes hands with the cluster's certificate, as a faulty manager would.
func (f *flood) admit() net.Conn {
	conn, hello := tls.Client(f.dial(), f.tls), []byte("EMGR")
	for _, field := range []string{apiProtocol, "etcd"} {
		hello = append(binary.BigEndian.AppendUint16(hello, uint16(len(field))), field...)
	}
	_, err := conn.Write(hello)
	need.NoError(f.t, err)
	_, err = io.ReadFull(conn, hello)
	need.NoError(f.t, err)
	return conn
}

// hold opens connections that send a beginning and then a byte a second, or nothing
// at all. The daemon must keep few of them, and none for long.
func (f *flood) hold(who string, limit time.Duration, open func() net.Conn, beginnings ...string) {
	var waiting sync.WaitGroup
	var overstayed atomic.Int32
	defer waiting.Wait()
	most := 0
	for i := range floodSize {
		conn, beginning := open(), beginnings[i%len(beginnings)]
		need.NoError(f.t, conn.SetDeadline(time.Now().Add(limit+lateness)))
		ctx, hungUp := context.WithCancel(f.t.Context())
		waiting.Go(func() {
			for next := beginning; next != "" && ctx.Err() == nil; next = " " {
				_, _ = io.WriteString(conn, next) // The reader notices the end.
				_ = wait.For(ctx, time.Second)
			}
		})
		waiting.Go(func() {
			defer hungUp()
			if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
				overstayed.Add(1)
			}
		})
		if i%16 == 0 {
			most = max(most, f.descriptors())
		}
	}
	last := time.Now()
	f.undisturbed()
	most = max(most, f.descriptors())
	waiting.Wait()
	if n := overstayed.Load(); n > 0 {
		f.t.Errorf("%d %s were not dropped after %s", n, who, limit)
	}
	// Its own work opens a few files too.
	if most > f.baseline+maxConnections+32 {
		f.t.Errorf("%s took the daemon from %d descriptors to %d", who, f.baseline, most)
	}
	f.t.Logf("%d %s: at most %d descriptors, from %d; all were gone %s after the last came", floodSize, who, most, f.baseline, time.Since(last).Round(100*time.Millisecond))
}

func (f *flood) refused(want int, rest string) {
	conn := f.admit()
	defer conn.Close()
	need.NoError(f.t, conn.SetDeadline(time.Now().Add(requestLimit+lateness)))
	go fmt.Fprint(conn, requestHead+rest)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	need.NoError(f.t, err)
	defer reply.Body.Close()
	if reply.StatusCode != want {
		f.t.Errorf("%.30q: got %s, want %d", rest, reply.Status, want)
	}
}

// undisturbed checks that a manager gets a new connection at its first try, that
// the others reach the victim, and that its etcd serves.
func (f *flood) undisturbed() {
	peer := f.peer()
	defer peer.Close()
	ctx, cancel := context.WithTimeout(f.t.Context(), rig.Patience)
	defer cancel()
	if report, err := peerapi.Call[struct{}, model.Report](ctx, peer, f.port, "report", struct{}{}); err != nil || report.Name != f.victim.Name {
		f.t.Errorf("a manager's call got the report of %q, and %v", report.Name, err)
	}
	for _, n := range f.c.Nodes {
		n.Await(rig.That("every manager answers", func(s model.Status) bool {
			return len(s.Members) == 3 && !slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return !m.Answers })
		}))
	}
	f.writer.Advance()
}
