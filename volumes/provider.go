// Package volumes finds this node's etcd volume by its tags, claims it, and
// makes it ready for use. Providers carry out calls; all policy is here.
package volumes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// State says whether a volume can be taken or used.
type State string

// The states of a volume.
const (
	Free      State = "free"
	Attaching State = "attaching" // Claimed by Holder, and not ready yet.
	Attached  State = "attached"
	Busy      State = "busy" // Detaching, being made, or in a state we do not know.
)

// Machine is a server that can hold volumes.
type Machine struct {
	ID   string
	Name string // May be empty.
	Zone string
}

// Volume is a disk as its provider describes it.
type Volume struct {
	// ID is the provider's own, and is all that identifies a volume.
	ID string
	// Name is for people, and for pairing.
	Name string
	Zone string
	// Tags are whole strings. A provider whose volumes carry labels lists each
	// of them twice, as "key=value" and as "key".
	Tags []string
	// Member is the name of the etcd member that lives on it, and MountName the
	// name of its mount point. The provider says what they derive from. If that is a
	// tag, a volume that is made again has an old name and a new ID, and two volumes
	// can give one name.
	Member    model.Name
	MountName string
	State     State
	// Holder is the ID of the machine that has it, if one is known.
	Holder string
	// Source is the ID of the snapshot from which it was made, if the provider names one.
	Source string
	// Attachment is where the cloud says that Holder has it plugged in, such as a
	// device name or a LUN. It is for the provider's Device, and is noted for a restart.
	Attachment string
	// Shared is true if the cloud lets several machines attach it at once.
	Shared bool
	// Withheld, if set, says why this machine may not attach it, and names the fix.
	// One that is attached here all the same is used.
	Withheld string
	// Warning, if set, is a risk that the operator should hear of, such as that the
	// volume will be deleted with its machine.
	Warning string
}

// Device is where an attached volume shows on this machine.
type Device struct {
	Path string
	// Folder is true if Path is a directory that needs no format and no mount.
	Folder bool
	// Serial is a part of the serial number of the device to which Path should lead.
	// With WholeSerial it is all of it.
	Serial      string
	WholeSerial bool
	// Verify, if set, is shown the device to which Path leads, as the host names it and in
	// the host's mount namespace, before anything reads it. It fails for another disk.
	Verify func(device string) error
}

var (
	// ErrDeleted means that the provider positively says the volume is gone.
	ErrDeleted = errors.New("the volume is deleted")
	// ErrNoDevice means that the volume's device has not appeared yet.
	ErrNoDevice = errors.New("the volume's device has not appeared")
	// ErrNoAddress means that the provider answered, and that the machine has no
	// suitable address. Any other failure lets a node use the address it noted.
	ErrNoAddress = errors.New("no suitable address")
	// ErrNoKeys means that a provider cannot be made, since its credentials are absent.
	ErrNoKeys = errors.New("no credentials")
)

// Settings are what a provider is made from. Each provider uses those that apply to it.
type Settings struct {
	// Env holds the cloud's keys and endpoints.
	Env model.Env
	// NoKeys, if set, has the provider do without keys, and fail each call of the API with this error.
	NoKeys error
	// MetadataURL replaces the base URL of the metadata service.
	MetadataURL string
	// APIURL replaces the scheme and host of the cloud's API.
	APIURL string
	// Cluster and NameTag are --cluster-name and --volume-name-tag, from which
	// some clouds make a member's name.
	Cluster, NameTag string
	// Tags are the values of --volume-tag.
	Tags []string
	// PrivateNetwork and NetworkCIDR choose among a machine's addresses, and
	// UsePublicIP takes a public one instead.
	PrivateNetwork string
	NetworkCIDR    Networks
	UsePublicIP    bool
	// DeviceDir holds udev's links to disks, as /dev/disk does.
	DeviceDir string
	// Observe, if set, hears of each request to the cloud.
	Observe model.CallObserver
	// Transport, if set, replaces the network.
	Transport http.RoundTripper

	// Root is the absolute path of the folder of volumes. Machine and Address describe
	// this machine where no cloud does.
	Root    string
	Machine string
	Address netip.Addr
}

// Networks limit the addresses at which peers are reached. None is no limit.
type Networks []netip.Prefix

// Allow reports whether an address is valid and within the limit.
func (n Networks) Allow(a netip.Addr) bool {
	return a.IsValid() && (len(n) == 0 || slices.ContainsFunc(n, func(p netip.Prefix) bool { return p.Contains(a) }))
}

// Within names the networks, if there are any, for the middle of a sentence.
func (n Networks) Within() string {
	if len(n) == 0 {
		return ""
	}
	return fmt.Sprintf(" within %v", n)
}

// Provider is one cloud, or a stand-in for one. Making one does no network I/O.
// Its methods retry passing failures within a deadline, and are safe for
// concurrent use. None of them ever detaches or deletes a volume.
type Provider interface {
	// Self identifies this machine.
	Self(ctx context.Context) (Machine, error)
	// List returns at least the volumes that carry every tag; callers filter
	// again. With an error the list may be partial, and proves no absence.
	List(ctx context.Context, tags []string) ([]Volume, error)
	// Read reads the volume with this ID afresh, or fails with ErrDeleted.
	Read(ctx context.Context, id string) (Volume, error)
	// VolumeID is the ID from which a member's name was made. It is empty if the
	// name does not tell, as when it comes from a tag.
	VolumeID(member model.Name) string
	// Attach asks for the volume to be attached here. Neither its success nor
	// its failure is the outcome: only Read tells who holds the volume.
	Attach(ctx context.Context, v Volume) error
	// Device finds the volume on this machine without calling the cloud, or
	// fails with ErrNoDevice.
	Device(v Volume) (Device, error)
	// Address is the address at which peers reach the machine. While it has no
	// suitable one, the error says what to set up.
	Address(ctx context.Context, m Machine) (netip.Addr, error)
}

// ZoneLister is a Provider that can list one zone. A claim uses it, and so does
// not depend on the other zones being up. A provider whose members are named by a
// tag must not be one, or a claim would miss a volume of the same name elsewhere.
type ZoneLister interface {
	ListZone(ctx context.Context, zone string, tags []string) ([]Volume, error)
}

// Pace is how often a claim that waits may ask the cloud.
type Pace struct {
	// Shortest is the first pause between two looks, and Longest that of a node
	// that has stood by for a while.
	Shortest, Longest time.Duration
}

// Pacer is a Provider whose cloud's rate limits need a slower pace than the usual one.
type Pacer interface {
	Pace() Pace
}

func paceOf(p Provider) Pace {
	if slow, ok := p.(Pacer); ok {
		return slow.Pace()
	}
	return Pace{Shortest: 100 * time.Millisecond, Longest: 4 * time.Second}
}

// Releaser is a Provider whose attachments are locks held by this process. Its
// Attach succeeds only if this very Provider then holds the lock.
type Releaser interface {
	Release(v Volume)
}
