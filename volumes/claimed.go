package volumes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"

	"k8s.io/klog/v2"

	"etcd-manager/internal/model"
	"etcd-manager/volumes/internal/disk"
)

// Claimed is a volume that is ready for use on this machine.
type Claimed struct {
	Volume  Volume
	Machine Machine
	Address netip.Addr
	// Dir is the volume's root, as this process sees it.
	Dir string
	// ClonedFrom is set while the identity file names another volume.
	ClonedFrom model.Name
	// Warning reports a mixed pair, or the volume's own warning.
	Warning string

	provider Provider
	identity identity
	root     os.FileInfo
	mount    *disk.Mount // Nil for a folder.
}

// prepare turns an attached volume into a directory. Confirmed means that the
// provider has just said that it is ours; without that, nothing is formatted.
func (c *claimer) prepare(ctx context.Context, cl *Claimed, confirmed bool) (*Claimed, error) {
	v := cl.Volume
	if err := checkFit(v); err != nil {
		return nil, err
	}
	if _, ok := c.provider.(Releaser); ok {
		if err := c.provider.Attach(ctx, v); err != nil {
			return nil, standingBy(err.Error())
		}
	}
	c.watch = []Volume{v}
	c.setState(true, false)
	device, err := c.provider.Device(v)
	if errors.Is(err, ErrNoDevice) {
		return nil, standingBy(fmt.Sprintf("volume %s is attached, but %v", label(v), err))
	}
	cl.provider = c.provider
	cl.identity = identity{Cluster: c.opts.Cluster, Member: v.Member, Volume: v.ID, Slot: slotOf(v, c.opts.SlotTag)}
	if err == nil && device.Folder && c.opts.Mounted != nil {
		if err := c.opts.Mounted(device.Path); err != nil {
			return nil, standingBy(err.Error())
		}
	}
	// A note is old, and a LUN or a name may have passed to another disk since.
	doubtful := !confirmed && c.provider.VolumeID(v.Member) == ""
	if err == nil {
		err = cl.open(ctx, device, c.opts, confirmed, doubtful)
	}
	if err == nil && doubtful {
		err = checkNoted(cl.Dir, cl.identity)
	}
	if err == nil {
		err = CheckMember(c.provider, v, cl.Dir, c.opts)
	}
	if err == nil {
		err = cl.identify(c.opts)
	}
	if err != nil {
		return nil, fmt.Errorf("volume %s: %w", label(v), err)
	}
	if confirmed {
		n := newNote(v, cl.Machine)
		n.Address = cl.Address
		c.saveNote(ctx, n)
	}
	c.setState(true, true)
	klog.FromContext(ctx).Info("Claimed a volume", "volume", v.ID, "name", v.Name, "dir", cl.Dir, "address", cl.Address)
	return cl, nil
}

func (c *Claimed) open(ctx context.Context, device Device, o Options, mayFormat, doubtful bool) (err error) {
	c.Dir = device.Path
	if !device.Folder {
		r := diskRequest(ctx, c.Volume, device, o)
		r.Format = mayFormat
		if doubtful {
			r.Accept = func(dir string) error { return errors.Join(checkContent(dir, o), checkNoted(dir, c.identity)) }
		}
		c.mount, err = disk.Prepare(ctx, r)
		if err != nil {
			return err
		}
		c.Dir = c.mount.Dir
	}
	c.root, err = os.Stat(c.Dir)
	return err
}

func diskRequest(ctx context.Context, v Volume, device Device, o Options) disk.Request {
	return disk.Request{
		Device: device.Path, Serial: device.Serial, WholeSerial: device.WholeSerial, Verify: device.Verify,
		MountRoot: o.MountRoot, Name: v.MountName, Containerized: o.Containerized,
		FormatUnrecognised: o.FormatUnrecognised,
		New:                func() error { return isNew(ctx, v, o) },
		Accept:             func(dir string) error { return checkContent(dir, o) },
		Refusal:            model.ErrForeign,
	}
}

// CheckDisk fails if Claim would refuse the disk of an attached volume for what it
// holds. It only reads, and passes a folder and a disk that is mounted.
func CheckDisk(ctx context.Context, v Volume, device Device, o Options) error {
	if device.Folder {
		return nil
	}
	return disk.Examine(ctx, diskRequest(ctx, v, device, o))
}

// isNew fails unless the cloud and the cluster's records both show that nothing was ever put on v.
func isNew(ctx context.Context, v Volume, o Options) error {
	switch {
	case v.Source != "":
		return fmt.Errorf("it was made from the snapshot %.80q", v.Source)
	case o.NeverUsed == nil:
		return errors.New("nothing shows that it is new")
	}
	return o.NeverUsed(ctx, v)
}

// identify writes the identity file, unless it is that of another volume or the volume is refused.
func (c *Claimed) identify(o Options) error {
	found, err := readIdentity(c.Dir, o.Cluster)
	damaged := errors.Is(err, errDamagedIdentity)
	if found.Member == c.identity.Member && (found.Volume == "" || c.provider.VolumeID(found.Member) != "") {
		// The name is all that is known, or it holds the ID. The file is not written
		// again for the ID alone, since that would fail on a full disk.
		found.Volume = c.identity.Volume
	}
	if err != nil && !damaged || found == c.identity {
		return err
	}
	contents, err := o.Inspect(c.Dir)
	if err == nil {
		err = CheckIdentity(c.Dir, o.Cluster, contents)
	}
	if err != nil {
		return err
	}
	if damaged {
		found.Member = contents.Member
	}
	otherName := found.Member != "" && found.Member != c.identity.Member
	switch {
	case otherName && found.Volume == c.identity.Volume:
		return fmt.Errorf("it holds member %s, but its tags now name %s: correct them", found.Member, c.identity.Member)
	case otherName, found.Volume != "" && found.Volume != c.identity.Volume:
		c.ClonedFrom = found.Member
		return nil
	}
	return writeIdentity(c.Dir, c.identity)
}

// Check is cheap, and fails once the mount or its device is lost. The caller
// must then stop using Dir, call Close, and claim again.
func (c *Claimed) Check() error {
	device, err := c.provider.Device(c.Volume)
	if err != nil {
		return fmt.Errorf("volume %s is no longer on this machine: %w", label(c.Volume), err)
	}
	if c.mount != nil {
		if err := c.mount.Check(device.Path); err != nil {
			return fmt.Errorf("volume %s: %w", label(c.Volume), err)
		}
	}
	now, err := os.Stat(c.Dir)
	if err != nil {
		return fmt.Errorf("volume %s: %w", label(c.Volume), err)
	}
	if !os.SameFile(now, c.root) {
		return fmt.Errorf("volume %s is no longer at %s", label(c.Volume), c.Dir)
	}
	return nil
}

// AdoptClone makes the identity file name this volume. Call it only once the
// cloned data has been dealt with.
func (c *Claimed) AdoptClone() error {
	if err := c.Check(); err != nil {
		return err
	}
	if err := writeIdentity(c.Dir, c.identity); err != nil {
		return err
	}
	c.ClonedFrom = ""
	return nil
}

// Close frees locks, and a mount that is dead. A sound disk stays mounted and
// attached.
func (c *Claimed) Close() error {
	defer release(c.provider, c.Volume)
	if c.mount != nil && c.Check() != nil {
		return c.mount.Drop()
	}
	return nil
}
