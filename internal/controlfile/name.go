package controlfile

import (
	"context"
	"errors"
	"net/netip"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// nameHolder is the file that says which manager took a host's name for its member.
type nameHolder struct {
	Endpoint netip.AddrPort `json:"endpoint"`
}

func nameKey(name model.Name) string { return ours + "names/" + string(name) + ".json" }

// NameHolder is the manager that has reserved a name, or store.ErrNotFound.
func (f *Files) NameHolder(ctx context.Context, name model.Name) (netip.AddrPort, error) {
	holder, err := load[nameHolder](ctx, f, nameKey(name))
	return holder.Endpoint, err
}

// ReserveName gives a name to the first manager that asks, for good, and returns which that was.
func (f *Files) ReserveName(ctx context.Context, name model.Name, endpoint netip.AddrPort) (netip.AddrPort, error) {
	if err := save(ctx, f, f.create, nameKey(name), nameHolder{endpoint}); err != nil && !errors.Is(err, store.ErrExists) {
		return netip.AddrPort{}, err
	}
	return f.NameHolder(ctx, name)
}
