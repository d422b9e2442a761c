package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/controller/member"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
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
	root     fs.FileInfo      // What dir was at the start, for a plain directory.
	kubeadm  bool
}

func (p place) mounted() error {
	if p.claim != nil {
		return p.claim.Check()
	}
	now, err := os.Stat(p.dir)
	if err == nil && !os.SameFile(now, p.root) {
		return fmt.Errorf("%s is no longer the directory that it was", p.dir)
	}
	if err == nil && p.kubeadm {
		return member.CheckNotWiped(p.dir)
	}
	return err
}

func (p place) close() {
	if p.claim != nil {
		_ = p.claim.Close()
	}
}

// findPlace returns a place that the member may use. It writes to none that it refuses.
func (n *node) findPlace(ctx context.Context) (p place, err error) {
	if n.provider == nil {
		p, err = n.plainPlace(ctx)
	} else {
		p, err = n.claimPlace(ctx)
	}
	if err != nil || mountsItself(n.cfg) {
		return p, err
	}
	if err := dataGuard(n.daemon, n.cfg).Remember(guardedPath(p.dir)); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot note the mounts of the data directory: give the daemon a --state-dir that it can write")
	}
	return p, nil
}

func (n *node) plainPlace(ctx context.Context) (p place, err error) {
	host, _ := os.Hostname()
	address := n.cfg.OwnAddress()
	p = place{dir: n.cfg.DataDir, kubeadm: n.cfg.Kubeadm(), location: model.Location{Machine: host, Address: address}}
	err = CheckDir(n.daemon, n.cfg, p.dir)
	n.metrics.Volumes(0, true, err == nil)
	if err != nil {
		return p, err
	}
	if p.kubeadm {
		p.name = n.cfg.KubeadmMember
		err = n.checkTakeover(ctx, p)
	} else {
		p.name, err = member.ReadName(p.dir)
	}
	if err != nil {
		return p, err
	}
	if err := fsutil.MkdirAll(p.dir); err != nil {
		return p, fmt.Errorf("preparing the data directory: %w", err)
	}
	if p.name == "" {
		p.name = newName(ctx, n.files, n.cfg, host, netip.AddrPortFrom(address, n.cfg.Port))
	}
	if err := ctx.Err(); err != nil { // Or the name would be one that was chosen in haste.
		return p, err
	}
	p.root, err = os.Stat(p.dir)
	return p, err
}

func (n *node) claimPlace(ctx context.Context) (place, error) {
	opts := ClaimOptions(n.cfg, n.daemon)
	opts.Voters, opts.OnAttach, opts.OnState = n.voters, n.metrics.Attach, n.metrics.Volumes
	opts.NeverUsed = func(ctx context.Context, v volumes.Volume) error {
		return neverUsed(ctx, n.cfg.Name, n.files, n.repository, n.provider, v)
	}
	opts.OnWait = func(reason string) { n.note(reason) }
	if !mountsItself(n.cfg) {
		opts.Mounted = func(dir string) error { return checkMounted(n.daemon, n.cfg, dir) }
		opts.WhyNone = func() error { return dataGuard(n.daemon, n.cfg).CheckBelow(n.cfg.VolumeRoot) }
	}
	c, err := volumes.Claim(ctx, n.provider, opts)
	if err != nil {
		return place{}, err
	}
	host, _ := os.Hostname()
	p := place{name: c.Volume.Member, dir: c.Dir, claim: c, location: model.Location{
		Machine: cmp.Or(c.Machine.Name, host), MachineID: c.Machine.ID, Zone: cmp.Or(c.Volume.Zone, c.Machine.Zone), Address: c.Address, Volume: c.Volume.ID,
	}}
	if err := CheckDir(n.daemon, n.cfg, p.dir); err != nil {
		p.close()
		return place{}, err
	}
	return p, nil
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
	for wait.Tick(ctx, mountCheckInterval) == nil {
		if err := p.mounted(); err != nil {
			return fmt.Errorf("%w: %w", errVolumeLost, err)
		}
	}
	return nil
}

// ClaimOptions holds all of a claim's options that come from the settings.
func ClaimOptions(c config.Cluster, d config.Daemon) volumes.Options {
	o := volumes.Options{
		Cluster: c.Name, Tags: c.VolumeTags, NameTag: c.NameTag, SlotTag: c.SlotTag, FollowsTags: c.FollowsTags,
		StateDir: d.StateDir, MountRoot: c.MountRoot, Containerized: d.Containerized, FormatUnrecognised: c.FormatUnrecognised,
		Inspect: func(dir string) (model.Contents, error) { return member.Inspect(dir, c.Name) },
	}
	for _, other := range d.Clusters {
		if other.Follows == c.Name {
			o.PartnerTags = other.VolumeTags
			break
		}
	}
	return o
}
