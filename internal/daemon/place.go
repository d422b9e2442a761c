package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"etcd-manager/internal/member"
	"etcd-manager/internal/model"
	"etcd-manager/internal/provider"
	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
)

const votersLimit = 2 * time.Second

// place is where the member lives: a claimed volume, or a plain directory.
type place struct {
	name     model.Name
	dir      string
	location model.Location
	claim    *volumes.Claimed // Nil for a plain directory.
}

func (p place) mounted() error {
	if p.claim == nil {
		return nil
	}
	return p.claim.Check()
}

func (p place) close() {
	if p.claim != nil {
		_ = p.claim.Close()
	}
}

func (n *node) findPlace(ctx context.Context) (p place, err error) {
	host, _ := os.Hostname()
	if n.provider == nil {
		address := cmp.Or(n.cfg.Address, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
		p = place{dir: n.cfg.DataDir, location: model.Location{Machine: host, Address: address}}
		n.metrics.Volumes(0, true, true) // There is nothing to wait for.
		p.name, err = member.ReadName(p.dir, n.cfg.Name, netip.AddrPortFrom(address, n.cfg.Port))
		return p, err
	}
	opts := provider.ClaimOptions(n.cfg, n.daemon)
	opts.Voters, opts.OnAttach, opts.OnState = n.voters, n.metrics.Attach, n.metrics.Volumes
	opts.OnWait = func(reason string) { n.note(reason) }
	c, err := volumes.Claim(ctx, n.provider, opts)
	if err != nil {
		return p, err
	}
	return place{name: c.Volume.Member, dir: c.Dir, claim: c, location: model.Location{
		Machine: cmp.Or(c.Machine.Name, host), MachineID: c.Machine.ID, Zone: cmp.Or(c.Volume.Zone, c.Machine.Zone), Address: c.Address, Volume: c.Volume.ID,
	}}, nil
}

// voters reads the member list that the coordinator keeps in the store.
func (n *node) voters(ctx context.Context) []model.Name {
	ctx, cancel := context.WithTimeout(ctx, votersLimit)
	defer cancel()
	status, _ := n.files.Status(ctx)
	return status.Roster.Voters
}

const mountCheckInterval = time.Second

var errVolumeLost = errors.New("the volume was lost, so etcd is stopped")

// watchMount returns when the volume is lost, or nil when the context ends.
func watchMount(ctx context.Context, p place) error {
	for wait.For(ctx, mountCheckInterval) == nil {
		if err := p.mounted(); err != nil {
			return fmt.Errorf("%w: %w", errVolumeLost, err)
		}
	}
	return nil
}
