package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"etcd-manager/cmd/etcd-manager/internal/daemon"
	"etcd-manager/volumes"
	"etcd-manager/volumes/providers"
)

const maxNearMisses = 10

func (e *exam) checkProvider(ctx context.Context) {
	const check = "provider"
	c := e.cluster
	if c.Provider == "" {
		e.address = c.OwnAddress()
		return
	}
	kind := c.Provider.Kind()
	p, err := kind.New(e.daemon.ProviderSettings(c))
	if err != nil {
		e.add(Fail, check, err.Error(), "correct what it names. For access, "+kind.AccessFix)
		return
	}
	self, err := within(ctx, p.Self)
	if err != nil {
		e.add(Fail, check, err.Error(), fmt.Sprintf("run this on a machine of the %s provider, or correct --metadata-url; if this is one, %s", c.Provider, kind.AccessFix))
		return
	}
	matches, err := within(ctx, func(ctx context.Context) (volumes.Matches, error) {
		return volumes.Explain(ctx, p, daemon.ClaimOptions(c, e.daemon))
	})
	if err != nil {
		e.add(Fail, check, err.Error(), kind.AccessFix)
		return
	}
	e.ok(check, "%s lists volumes, and knows this machine as %s", c.Provider, strings.TrimSpace(cmp.Or(self.Name, self.ID)+" "+self.Zone))
	tags := volumes.Select(p, c.VolumeTags, c.NameTag)
	e.checkVolumes(self, tags, matches)
	e.checkAttach(ctx, p, matches.Mine, kind.AccessFix)
	e.checkDevice(ctx, p)
	e.checkNames(p, matches.Mine)
	e.lookUpAddresses(ctx, p, self, tags)
}

func (e *exam) checkAttach(ctx context.Context, p volumes.Provider, mine []volumes.Volume, fix string) {
	const check = "attach"
	if len(mine) == 0 || !e.cluster.Provider.Has(providers.CloudDisks) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, remoteLimit)
	defer cancel()
	v, err := cmp.Or(e.volume, &mine[0]), errors.ErrUnsupported
	if checker, ok := p.(volumes.AttachChecker); ok {
		err = checker.CheckAttach(ctx, *v)
	}
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		e.add(Skipped, check, fmt.Sprintf("%s does not say whether these credentials may attach a volume, short of attaching one", e.cluster.Provider), "")
	case err != nil:
		e.add(Fail, check, err.Error(), fix)
	default:
		e.ok(check, "these credentials may attach %s", list([]volumes.Volume{*v}))
	}
}

func (e *exam) checkVolumes(self volumes.Machine, tags volumes.Selection, m volumes.Matches) {
	const check = "volumes"
	var here, free []volumes.Volume
	for _, v := range m.Mine {
		if v.State == volumes.Free {
			free = append(free, v)
		} else if v.Holder == self.ID {
			here = append(here, v)
		}
	}
	switch {
	case len(m.Mine) == 0:
		e.add(Fail, check, "no volume that this machine can reach and may take has all of the tags "+strings.Join(tags.Own, " "), "create or tag one in this machine's zone, or correct --volume-tag and --volume-name-tag")
	case len(here) > 1:
		e.add(Fail, check, "several are attached here: "+list(here), "detach all but the one that holds this node's member")
	case len(here) == 1:
		e.volume = &here[0]
		e.ok(check, "%s is attached here", list(here))
		if e.volume.Warning != "" {
			e.add(Warn, check, e.volume.Warning, "change that in the cloud's console; etcd need not stop")
		}
	case len(free) > 0:
		e.ok(check, "this node can take %s", list(free))
	default:
		e.add(Warn, check, "none is free, so this node will stand by: "+list(m.Mine), "unless it is meant as a spare, add a volume, or delete the machine that it replaces")
	}
	for _, err := range m.Refused {
		e.add(Fail, check, err.Error(), "mend what it names: until then no node takes this volume")
	}
	if len(m.Peers) > 0 {
		e.ok(check, "the cluster's others are %s", list(m.Peers))
	}
	for _, miss := range m.NearMisses[:min(len(m.NearMisses), maxNearMisses)] {
		e.add(Warn, check, "near miss "+list([]volumes.Volume{miss.Volume})+": "+miss.Reason, "if it is meant for this node, correct its tags or the flags")
	}
}

func list(all []volumes.Volume) string {
	names := make([]string, len(all))
	for i, v := range all {
		names[i] = cmp.Or(v.Name, v.ID)
		if names[i] != v.ID {
			names[i] += " (" + v.ID + ")"
		}
	}
	return strings.Join(names, ", ")
}

func (e *exam) checkDevice(ctx context.Context, p volumes.Provider) {
	if e.volume == nil {
		return
	}
	device, err := p.Device(*e.volume)
	switch {
	case err != nil:
		e.add(Fail, "volumes", err.Error(), "if the attach has finished, check udev's links and --device-dir")
	case device.Folder:
		e.dataDir = device.Path
	default:
		if err := daemon.CheckDisk(ctx, e.daemon, e.cluster, p, *e.volume, device); err != nil {
			e.add(Fail, "volumes", err.Error(), "run as root, and mend what it names: until then the daemon does not mount this disk")
		}
		e.dataDir = e.mountPoint(*e.volume)
	}
}

// checkNames catches a --volume-name-tag that is mistyped where it is a key, and so selects nothing.
func (e *exam) checkNames(p volumes.Provider, mine []volumes.Volume) {
	const check = "volumes"
	for _, v := range mine {
		if unnamed := volumes.Unnamed(p, v, e.cluster.NameTag); unnamed != "" {
			e.add(Warn, check, unnamed, "correct --volume-name-tag or tag the volume; if its member has always had that name, drop the flag")
		}
	}
	if e.volume == nil || e.dataDir == "" {
		return
	}
	if err := volumes.CheckMember(p, *e.volume, e.dataDir, daemon.ClaimOptions(e.cluster, e.daemon)); err != nil {
		e.add(Fail, check, list([]volumes.Volume{*e.volume})+": "+err.Error(), "mend what it names: until then the daemon leaves the data alone, and starts no etcd")
	}
}

// mountPoint is empty unless the volume is mounted.
func (e *exam) mountPoint(v volumes.Volume) string {
	device := func(path string) uint64 {
		if info, err := os.Stat(path); err == nil {
			return uint64(info.Sys().(*syscall.Stat_t).Dev) //nolint:unconvert // Its type differs between systems.
		}
		return 0
	}
	for _, root := range slices.DeleteFunc([]string{e.cluster.MountRoot, "/mnt/disks", "/mnt"}, func(s string) bool { return s == "" }) {
		root = e.daemon.OnHost(root)
		if dir := filepath.Join(root, v.MountName); device(dir) != 0 && device(dir) != device(root) {
			return dir
		}
	}
	return ""
}

func (e *exam) lookUpAddresses(ctx context.Context, p volumes.Provider, self volumes.Machine, tags volumes.Selection) {
	ctx, cancel := context.WithTimeout(ctx, remoteLimit)
	defer cancel()
	var err error
	if e.address, err = p.Address(ctx, self); err != nil {
		e.add(Fail, "address", err.Error(), "put the machine in a private network, and choose it with --private-network or --network-cidr")
		return
	}
	e.holdings, err = volumes.Peers(ctx, p, tags.Cluster)
	if errors.Is(err, volumes.ErrSharedName) {
		e.add(Fail, "volumes", err.Error(), "leave one volume for each member: until then no node takes either")
	} else if err != nil {
		e.add(Fail, "peers", err.Error(), "put every machine that holds a volume in this machine's private network")
	}
	e.holdings = slices.DeleteFunc(e.holdings, func(h volumes.Holding) bool { return h.Volume.Holder == self.ID })
}
