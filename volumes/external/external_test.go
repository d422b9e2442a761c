package external

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"etcd-manager/controller/member"
	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

func TestClaimsTheFolderThatStartsWithTheTag(t *testing.T) {
	root, address := t.TempDir(), netip.MustParseAddr("127.0.0.9")
	for _, dir := range []string{"k8s--main--0/mnt", "k8s--events--0/mnt", "k8s--main--unmounted", "x-k8s--main--1/mnt"} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	p, err := New(volumes.Settings{Root: root, Address: address})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	inspect := func(dir string) (model.Contents, error) { return member.Inspect(dir, "etcd") }
	c, err := volumes.Claim(ctx, p, volumes.Options{Cluster: "etcd", Tags: []string{"k8s--main--"}, StateDir: t.TempDir(), Inspect: inspect})
	if err != nil || c.Volume.Member != "k8s--main--0" || c.Dir != filepath.Join(root, "k8s--main--0/mnt") || c.Address != address || c.Check() != nil {
		t.Fatalf("Claim = %+v, %v", c, err)
	}
	if _, err := p.Read(ctx, "k8s--main--1"); err == nil || errors.Is(err, volumes.ErrDeleted) {
		t.Errorf("another machine's volume: %v", err)
	}
	if err := errors.Join(os.Rename(c.Dir, c.Dir+".old"), os.Mkdir(c.Dir, 0o700)); err != nil || c.Check() == nil {
		t.Errorf("Check passes on the directory beneath (%v)", err)
	}
}

func TestPickAddress(t *testing.T) {
	ip := netip.MustParseAddr
	found := []interfaceAddress{
		{"lo", ip("127.0.0.1")}, {"docker0", ip("172.17.0.1")}, {"eth0", ip("fe80::1")},
		{"eth0", ip("fd00::1")}, {"eth0", ip("10.0.0.1")}, {"eth1", ip("192.168.0.1")},
	}
	for cidr, want := range map[string]netip.Addr{"": ip("10.0.0.1"), "192.168.0.0/16": ip("192.168.0.1"), "fd00::/8": ip("fd00::1"), "10.9.0.0/16": {}} {
		var networks []netip.Prefix
		if cidr != "" {
			networks = append(networks, netip.MustParsePrefix(cidr))
		}
		if got, err := pick(found, networks); got != want || errors.Is(err, volumes.ErrNoAddress) == want.IsValid() {
			t.Errorf("within %q: %v, %v; want %v", cidr, got, err, want)
		}
	}
}
