// Package stores is the one table of the kinds of store.
package stores

import (
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// Open returns the store at a URL or path. Its endpoint and keys come from env. It
// neither writes nor uses the network.
func Open(location string, env model.Env) (store.Store, error) { return store.Open(location) }
