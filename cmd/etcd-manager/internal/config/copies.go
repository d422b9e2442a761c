package config

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
)

// maxCopies bounds the memory and the reads that copies take.
const maxCopies = 8

// Copies is the stores that follow a cluster's own.
type Copies struct {
	Stores []string
	// A retention that is nil is the store's.
	HourlyRetention, DailyRetention, LogRetention *time.Duration
}

func parseCopy(s string) (string, error) {
	if s == "" {
		return "", errors.New("it is empty: give a directory or a URL, or leave it out for no copy")
	}
	return parseText(s)
}

func optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(s string) (*T, error) {
		value, err := parse(s)
		return &value, err
	}
}

// CopyPrefix starts the names of the variables of a cluster's copy, counted from 0.
func CopyPrefix(i int) string { return fmt.Sprintf("%s%d_", model.CopyVariables, i+1) }

// OpenCopies opens a cluster's copies. It refuses those that the settings show to overlap with
// any store or copy of this process, and does no network I/O.
func (d Daemon) OpenCopies(c Cluster) (copies []stores.Site, err error) {
	if len(c.Copies.Stores) == 0 {
		return nil, nil
	} else if len(c.Copies.Stores) > maxCopies {
		return nil, fmt.Errorf("--backup-copy is given %d times, and the limit is %d", len(c.Copies.Stores), maxCopies)
	}
	var taken []stores.Site
	for _, other := range d.Clusters {
		// What cannot be opened is refused where its own cluster is set up.
		if s, err := stores.OpenSite(other.BackupStore, other.storeEnv(d.Env), ""); err == nil {
			taken = append(taken, s)
		}
		for i, location := range other.Copies.Stores {
			if s, err := stores.OpenSite(location, other.storeEnv(d.Env), CopyPrefix(i)); err == nil && other.Name != c.Name {
				taken = append(taken, s)
			}
		}
	}
	for i, location := range c.Copies.Stores {
		s, err := stores.OpenSite(location, c.storeEnv(d.Env), CopyPrefix(i))
		for _, other := range slices.Concat(taken, copies) {
			if err == nil {
				err = s.CheckApart(other)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("--backup-copy number %d: %w", i+1, err)
		}
		copies = append(copies, s)
	}
	return copies, nil
}

func (c Cluster) storeEnv(env model.Env) model.Env {
	if c.MetadataURL == "" {
		return env
	}
	return append(slices.Clone(env), model.MetadataVariable+"="+c.MetadataURL)
}
