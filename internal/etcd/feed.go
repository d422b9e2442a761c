package etcd

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"etcd-manager/internal/wait"
)

const (
	// feedPace is the least time between two wake-ups of a feed, and so the most
	// by which it delays a message.
	feedPace = 20 * time.Millisecond
	// feedPrompt is how many reads are not paced, so that the first few calls are quick.
	feedPrompt = 32
	feedBuffer = 64 << 10
	// feedWindow bounds what etcd sends ahead. A fixed window also spares both
	// sides the ping with which gRPC would answer each message to size its own.
	feedWindow = 2 << 20
)

var errFeedEnded = errors.New("the connection to etcd has ended")

// Feed opens another connection, for a watch of every change. etcd sends a message
// for each revision, and waking for each would cost a busy cluster a tenth of its writes.
//
// It is not made again once it breaks, so all its answers come from one etcd process.
func (c *Client) Feed() (*clientv3.Client, error) {
	var made atomic.Bool
	paced := func(ctx context.Context, address string) (net.Conn, error) {
		if made.Load() {
			return nil, errFeedEnded
		}
		conn, err := c.target.dial(ctx, address)
		if err != nil {
			return nil, err
		}
		made.Store(true)
		return pace(conn, feedPace, feedPrompt), nil
	}
	return c.target.connect(paced, grpc.WithIdleTimeout(0), grpc.WithStaticStreamWindowSize(feedWindow), grpc.WithStaticConnWindowSize(feedWindow))
}

// pacedConn lets what arrives in quick succession gather in the kernel.
type pacedConn struct {
	net.Conn
	reader *bufio.Reader
	stop   context.CancelFunc
}

func pace(conn net.Conn, interval time.Duration, prompt int) net.Conn {
	open, stop := context.WithCancel(context.Background())
	var drained time.Time // When a read last emptied the socket.
	read := func(p []byte) (int, error) {
		if left := interval - time.Since(drained); left > 0 {
			_ = wait.For(open, left) // Once closed, the read says so.
		}
		n, err := conn.Read(p)
		if prompt > 0 {
			prompt--
		} else if n < len(p) {
			drained = time.Now()
		}
		return n, err
	}
	return &pacedConn{Conn: conn, reader: bufio.NewReaderSize(readerFunc(read), feedBuffer), stop: stop}
}

func (c *pacedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *pacedConn) Close() error {
	c.stop()
	return c.Conn.Close()
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
