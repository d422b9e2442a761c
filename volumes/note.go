package volumes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// note is what a node remembers of its claim. Without an address it records only
// a request to attach. It is a cache: failing to keep it never stops a claim.
type note struct {
	Volume      string     `json:"volume"`
	Name        string     `json:"name,omitempty"`
	Zone        string     `json:"zone,omitempty"`
	Tags        []string   `json:"tags"`
	Member      model.Name `json:"member"`
	MountName   string     `json:"mountName"`
	Attachment  string     `json:"attachment,omitempty"`
	Machine     string     `json:"machine"`
	MachineName string     `json:"machineName,omitempty"`
	Address     netip.Addr `json:"address,omitzero"`
}

func newNote(v Volume, m Machine) note {
	return note{Volume: v.ID, Name: v.Name, Zone: v.Zone, Tags: v.Tags, Member: v.Member, MountName: v.MountName, Attachment: v.Attachment, Machine: m.ID, MachineName: m.Name}
}

func (n note) volume() Volume {
	return Volume{ID: n.Volume, Name: n.Name, Zone: n.Zone, Tags: n.Tags, Member: n.Member, MountName: n.MountName, Attachment: n.Attachment, State: Attached, Holder: n.Machine}
}

func (n note) machine() Machine { return Machine{ID: n.Machine, Name: n.MachineName, Zone: n.Zone} }

// statePath names a file by cluster, since daemons may share the directory.
func (o Options) statePath(extension string) string {
	return filepath.Join(o.StateDir, "volume-"+url.PathEscape(o.Cluster)+extension)
}

// HasNote reports whether this node has claimed a volume before, and so may start without the cloud.
func (o Options) HasNote() bool {
	n, err := fsutil.ReadJSON[note](o.statePath(".json"))
	return err == nil && n.Address.IsValid()
}

func (c *claimer) loadNote(ctx context.Context) {
	n, err := fsutil.ReadJSON[note](c.opts.statePath(".json"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		klog.FromContext(ctx).Error(err, "Ignoring this node's note of its volume")
	}
	if err != nil || n.Member.Validate() != nil || !hasTags(n.volume(), c.tags.Own) {
		return
	}
	c.note = n
	if !n.Address.IsValid() {
		c.request = &request{volume: n.volume(), last: time.Now()}
	}
}

func (c *claimer) saveNote(ctx context.Context, n note) {
	c.note = n
	if err := fsutil.WriteJSON(c.opts.statePath(".json"), n); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot note the volume; this node will need the cloud to restart")
	}
}

// forget drops a volume that is known to be gone, or another machine's.
func (c *claimer) forget(ctx context.Context) {
	c.note, c.request = note{}, nil
	if err := os.Remove(c.opts.statePath(".json")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		klog.FromContext(ctx).Error(err, "Cannot remove this node's outdated note of its volume")
	}
}

// canStartFromNote is true if the noted disk is still on this machine, and the
// cloud has not said otherwise.
func (c *claimer) canStartFromNote() bool {
	if !c.note.Address.IsValid() || c.self.ID != "" && c.self.ID != c.note.Machine {
		return false
	}
	_, err := c.provider.Device(c.note.volume())
	return err == nil
}

// lock keeps two daemons of one cluster from attaching or formatting at once.
func (c *claimer) lock(ctx context.Context) (unlock func(), err error) {
	_ = fsutil.MkdirAll(c.opts.StateDir) // Lock fails too, and says why.
	held, err := fsutil.Lock(c.opts.statePath(".lock"))
	switch {
	case errors.Is(err, fsutil.ErrLocked):
		return nil, standingBy(fmt.Sprintf("another etcd-manager on this machine is claiming a volume for cluster %q: stop one of them", c.opts.Cluster))
	case err != nil:
		klog.FromContext(ctx).V(2).Info("Claiming without a lock", "cause", err)
		return func() {}, nil
	}
	return func() { _ = held.Close() }, nil
}
