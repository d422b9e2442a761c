package volumes

import (
	"context"
	"errors"
)

// ErrNoInstance means that the cloud answered, and has no such instance.
var ErrNoInstance = errors.New("no such instance")

// Instance is a machine.
type Instance struct {
	ID, Name string
	State    string // In the cloud's words.
	Running  bool
	Leaving  bool
	Pool     string // Empty if it is in none.
}

// Pool is a group of like machines that the cloud keeps at a size.
type Pool struct {
	ID, Name    string
	Kind, State string // In the cloud's words.
	Ready       bool   // It takes changes.
	Size        int
	Instances   []string
}

// PoolVolume adds to a volume what it takes to make another one like it.
type PoolVolume struct {
	Volume
	Labels map[string]string
	GiB    int
}

// Quota is how much more may be made. Nil means that no limit is known.
type Quota struct{ Instances, Volumes, GiB *int }

// Pools is all that the pool commands may do to a cloud. It cannot delete or detach a
// volume, nor shrink a pool without naming the instances.
type Pools interface {
	// Where says which part of the cloud this is, and what chose it.
	Where() string
	Volumes(ctx context.Context) ([]PoolVolume, error)
	// Instance fails with ErrNoInstance for one that is unknown or gone.
	Instance(ctx context.Context, id string) (Instance, error)
	Pool(ctx context.Context, id string) (Pool, error)
	Quota(ctx context.Context) (Quota, error)

	// CreateVolume uses the name, labels and size.
	CreateVolume(ctx context.Context, v PoolVolume) error
	// Grow refuses a size below the present one.
	Grow(ctx context.Context, pool string, size int) error
	// Evict deletes the instances, and shrinks the pool by as many.
	Evict(ctx context.Context, pool string, instances []string) error
	// MayGrow and MayEvict fail if permission is lacking, and change nothing.
	MayGrow(ctx context.Context, pool string) error
	MayEvict(ctx context.Context, pool string) error
}
