package rig

import (
	"context"
	"errors"
	"slices"
	"testing"

	"etcd-manager/internal/model"
)

// Driver watches one etcd cluster and runs commands against it, whether its daemons
// run on loopback or on machines of their own.
type Driver struct {
	t       testing.TB
	daemons func() []Daemon
	command func() (env, argv []string)
}

// Daemon is a process that may be running, and the way to ask it about the cluster.
type Daemon struct {
	Process *Process
	Status  func(context.Context) (model.Status, error)
}

// NewDriver calls the functions at each use, since tests change both the daemons and the
// way to run a command. Its argv is the binary, with the flag for the cluster's store.
func NewDriver(t testing.TB, daemons func() []Daemon, command func() (env, argv []string)) Driver {
	return Driver{t, daemons, command}
}

// Status is the account of the first daemon that runs.
func (d Driver) Status(ctx context.Context) (model.Status, error) {
	for _, daemon := range d.daemons() {
		if daemon.Process.Running() {
			return daemon.Status(ctx)
		}
	}
	return model.Status{}, errors.New("no daemon is running")
}

// Await waits until the cluster's status meets the conditions.
func (d Driver) Await(conditions ...Condition) model.Status {
	d.t.Helper()
	return Await(d.t, d.Status, conditions...)
}

// AwaitRole waits for a healthy member in the role that the caller accepts, and
// returns the first.
func (d Driver) AwaitRole(role model.Role, accept func(model.MemberStatus) bool) model.MemberStatus {
	d.t.Helper()
	has := func(m model.MemberStatus) bool { return m.Role == role && m.Healthy && accept(m) }
	s := d.Await(That("there is a "+string(role), func(s model.Status) bool { return slices.ContainsFunc(s.Members, has) }))
	return s.Members[slices.IndexFunc(s.Members, has)]
}

// Try runs a command against the cluster's store.
func (d Driver) Try(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	env, argv := d.command()
	return Command(ctx, Env(env...), append(argv, args...)...)
}

// Run is Try for a command that must succeed.
func (d Driver) Run(args ...string) string {
	d.t.Helper()
	out, err := d.Try(args...)
	return Succeeded(d.t, out, err)
}

// Succeeded returns a command's output, or ends the test with it if the command failed.
func Succeeded(t testing.TB, out string, err error) string {
	t.Helper()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return out
}
