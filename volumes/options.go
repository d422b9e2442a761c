package volumes

import (
	"context"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// Options say which volume a node may claim, and how to prepare it.
type Options struct {
	// Cluster is the name of the etcd cluster.
	Cluster string
	// Tags together select the cluster's volumes. NameTag, if set, narrows them
	// to those that this node may take.
	Tags    []string
	NameTag string
	// SlotTag is the key of the tag whose value pairs volumes. Without it they
	// pair by name.
	SlotTag string
	// FollowsTags select the volumes of the cluster whose slot this one follows,
	// and PartnerTags those of the cluster that follows this one.
	FollowsTags, PartnerTags []string
	// StateDir holds the node's note of its claim, and the lock that goes with it.
	StateDir string
	// MountRoot is the host's directory for mount points. Empty means /mnt/disks
	// if that exists, else /mnt.
	MountRoot string
	// Containerized means that the host's root is at /rootfs.
	Containerized bool
	// FormatUnrecognised allows formatting a disk that has no signature and is
	// not all zeros.
	FormatUnrecognised bool

	// Inspect looks at a volume's files, and fails with model.ErrForeign if they are
	// not this cluster's to use.
	Inspect func(dir string) (model.Contents, error)

	// Voters names the current voters, or nil if they are unknown. It must return
	// promptly. It may be nil, as may the hooks below.
	Voters func(context.Context) []model.Name
	// NeverUsed fails unless the volume is known to hold none of the cluster's data.
	// Without it a disk that reads as random bytes is not formatted.
	NeverUsed func(context.Context, Volume) error
	// Mounted fails while a volume that is a folder lacks its filesystem, and WhyNone
	// while a missing mount may be why no such volume is found.
	Mounted func(dir string) error
	WhyNone func() error
	// OnWait is called each time the reason for waiting changes.
	OnWait func(reason string)
	// OnAttach is called with the outcome of each attempt to attach.
	OnAttach func(ok bool, took time.Duration)
	// OnState is called with the number of volumes that this node may take, and
	// how far the claim has come.
	OnState func(matched int, attached, mounted bool)
}

// ownTags are the tags of a volume that this node may take.
func (o Options) ownTags() []string {
	if o.NameTag == "" {
		return o.Tags
	}
	return append(slices.Clone(o.Tags), o.NameTag)
}

func (o Options) follows() bool { return len(o.FollowsTags) > 0 }

// pairTags select the other half of a slot.
func (o Options) pairTags() []string {
	if o.follows() {
		return o.FollowsTags
	}
	return o.PartnerTags
}
