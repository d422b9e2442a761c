package etcd

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/test/need"
)

func TestAFeedPausesOnlyAfterItHasEmptiedTheSocket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		conn := pace(near, feedPace, 1)
		defer conn.Close()
		for _, c := range []struct {
			what string
			size int
			want time.Duration
		}{
			{"a prompt message", 1, 0},
			{"the first paced message", 1, 0},
			{"one that follows at once", 1, feedPace},
			{"a backlog", 10 * feedBuffer, feedPace},
			{"the backlog's end", 1, 0},
		} {
			go func() { _, _ = far.Write(make([]byte, c.size)) }()
			began := time.Now()
			_, err := io.ReadFull(conn, make([]byte, c.size))
			need.NoError(t, err)
			if took := time.Since(began); took != c.want {
				t.Errorf("%s took %s, not %s", c.what, took, c.want)
			}
		}
		began := time.Now()
		go conn.Close()
		if _, err := conn.Read(make([]byte, 1)); err == nil || time.Since(began) > 0 {
			t.Errorf("closing ended a read after %s with %v", time.Since(began), err)
		}
	})
}
