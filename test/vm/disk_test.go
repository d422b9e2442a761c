package vm

import (
	"testing"

	"etcd-manager/test/need"
)

func TestADiskKeepsOnlyWhatWasFlushed(t *testing.T) {
	const offset = blockSize - 2
	d := NewDisk(1 << 20)
	do := func(r Request) {
		_, err := d.apply(r)
		need.NoError(t, err)
	}
	expect := func(want string) {
		t.Helper()
		got := make([]byte, len(want))
		need.NoError(t, d.read(got, offset))
		if string(got) != want {
			t.Errorf("read %q, want %q", got, want)
		}
	}
	do(Request{Offset: offset, Data: []byte("kept")})
	do(Request{Flush: true})
	do(Request{Offset: offset, Data: []byte("lost")})
	expect("lost")
	d.Intercept(func(r Request) bool { return r.Flush })
	do(Request{Flush: true})
	d.losePower(func() bool { return false })
	expect("kept")

	do(Request{Offset: offset, Data: []byte("torn")})
	first := false
	d.losePower(func() bool { first = !first; return first })
	expect("topt")
}
