package daemon

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

const (
	namingLimit = 5 * time.Second
	// maxHostLabel leaves room for a suffix in a DNS label.
	maxHostLabel = 52
)

// newName names a plain machine's member after its host. A blank member under a voter's name
// counts as proof that the voter's data is lost. So a name is tied to one host name, address and
// port: by a reservation in the store, or else by a suffix that is made from them.
func newName(ctx context.Context, files *controlfile.Files, c config.Cluster, host string, endpoint netip.AddrPort) model.Name {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %s", host, c.Name, endpoint))
	// The first release gave this name, under which a wiped member of its making comes back.
	nameless := model.Name(fmt.Sprintf("m-%x", sum[:5]))
	bare := hostLabel(host)
	if bare == "" {
		return nameless
	}
	suffixed := model.Name(fmt.Sprintf("%s-%x", bare, sum[:5]))

	ctx, cancel := context.WithTimeout(ctx, namingLimit)
	defer cancel()
	status, err := files.Status(ctx)
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
	case mentions(status, nameless):
		return nameless
	case mentions(status, suffixed):
		return suffixed
	case c.NamesInURLs():
		return suffixed // The host's own name already resolves, often to loopback.
	default:
		var holder netip.AddrPort
		if holder, err = reserve(ctx, files, status, c.Name, bare, endpoint); err == nil && holder == endpoint {
			return bare
		}
	}
	klog.FromContext(ctx).Info("The new member's name gets a suffix, since the host's name is taken or the store cannot tell", "name", suffixed, "err", err)
	return suffixed
}

// reserve returns who holds a name. That is nobody if it is in use without a reservation, or the store is another cluster's.
func reserve(ctx context.Context, files *controlfile.Files, status model.Status, cluster string, name model.Name, endpoint netip.AddrPort) (netip.AddrPort, error) {
	holder, err := files.NameHolder(ctx, name)
	if !errors.Is(err, store.ErrNotFound) {
		return holder, err
	}
	view, err := files.Read(ctx)
	foreign := view.Owner != "" && view.Owner != cluster || status.Cluster != "" && status.Cluster != cluster
	founded := view.Latest != nil && slices.ContainsFunc(view.Latest.Founders, func(f model.Founder) bool { return f.Name == name })
	if err != nil || foreign || founded || mentions(status, name) {
		return netip.AddrPort{}, err
	}
	return files.ReserveName(ctx, name, endpoint)
}

func mentions(s model.Status, name model.Name) bool {
	return slices.Contains(s.Roster.Voters, name) || slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return m.Name == name })
}

// hostLabel makes a DNS label of a host's name. It is empty if that tells nothing.
func hostLabel(host string) model.Name {
	if _, err := netip.ParseAddr(host); err != nil {
		host, _, _ = strings.Cut(host, ".")
	}
	words := strings.FieldsFunc(strings.ToLower(host), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	label := strings.Join(words, "-")
	label = strings.TrimRight(label[:min(len(label), maxHostLabel)], "-")
	// etcd takes the name in a certificate for a user's.
	if slices.Contains([]string{"localhost", "localhost6", "none", "root"}, label) {
		return ""
	}
	return model.Name(label)
}
