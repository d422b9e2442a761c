// Package fakeclouds is the one table of the fake cloud's adapters.
package fakeclouds

import (
	"testing"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/awssim"
	"etcd-manager/test/fakecloud/azuresim"
	"etcd-manager/test/fakecloud/digitaloceansim"
	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/fakecloud/gcesim"
	"etcd-manager/test/fakecloud/hetznersim"
	"etcd-manager/test/fakecloud/linodesim"
	"etcd-manager/test/fakecloud/openstacksim"
	"etcd-manager/test/fakecloud/scalewaysim"
)

// New makes an empty account.
type New func(t testing.TB, seed uint64) fakecloud.Adapter

// All has a row for each cloud, by its --volume-provider.
func All() map[string]New {
	return map[string]New{
		"aws":       seeded(awssim.New),
		"azure":     seeded(azuresim.New),
		"do":        seeded(digitaloceansim.New),
		"gce":       seeded(gcesim.New),
		"hetzner":   seeded(hetznersim.New),
		"linode":    seeded(linodesim.New),
		"openstack": seeded(openstacksim.New),
		"scaleway":  seeded(scalewaysim.New),
		"exoscale": func(t testing.TB, seed uint64) fakecloud.Adapter {
			return exoscalesim.New(t, exoscalesim.Options{Seed: seed})
		},
	}
}

func seeded[A fakecloud.Adapter](build func(seed uint64) A) New {
	return func(_ testing.TB, seed uint64) fakecloud.Adapter { return build(seed) }
}
