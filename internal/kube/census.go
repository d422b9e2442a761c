package kube

import (
	"errors"

	"etcd-manager/internal/model"
)

// Census counts the objects that can and cannot be decoded. One that cannot breaks every listing of its kind.
type Census struct {
	catalog *Catalog
	counts  model.Decoding
}

// NewCensus takes the keys under an --etcd-prefix for objects. "" is the default one.
func NewCensus(etcdPrefix string) *Census { return &Census{catalog: NewCatalog(etcdPrefix)} }

// Add decodes the value of one key, if that is an object's.
func (c *Census) Add(key string, value []byte) {
	const mostExamples = 10
	if _, isObject := c.catalog.Parse(key); !isObject {
		return
	}
	var err error
	switch seal, sealed := SealOf(value); {
	case sealed && seal != Seal{}:
		c.counts.Encrypted++
		return
	case sealed:
		err = errors.New("the header of its encryption is damaged")
	default:
		_, err = decode(value)
	}
	if err == nil {
		c.counts.Decoded++
	} else if c.counts.Undecodable++; len(c.counts.Examples) < mostExamples {
		c.counts.Examples = append(c.counts.Examples, c.catalog.Describe(key))
	}
}

// Counts is zero for an etcd in which nothing is an object: it is not Kubernetes'.
func (c *Census) Counts() model.Decoding {
	if c.counts.Decoded+c.counts.Encrypted == 0 {
		return model.Decoding{}
	}
	return c.counts
}
