package volumes

import (
	"slices"

	"etcd-manager/internal/model"
)

// Selection is what --volume-tag and --volume-name-tag ask of a volume, as whole
// tags in the spelling of Volume.Tags.
type Selection struct {
	// Cluster selects the cluster's volumes, and Own, which includes it, those that
	// this node may take.
	Cluster, Own []string
}

// Selector is a Provider on whose cloud the flags mean something else than whole
// tags, of which the name tag narrows. Select does no I/O.
type Selector interface {
	Select(tags []string, nameTag string) Selection
}

// Select reads the flags as the provider's cloud means them.
func Select(p Provider, tags []string, nameTag string) Selection {
	if s, ok := p.(Selector); ok {
		return s.Select(tags, nameTag)
	}
	if nameTag == "" {
		return Selection{Cluster: tags, Own: tags}
	}
	return Selection{Cluster: tags, Own: append(slices.Clone(tags), nameTag)}
}

// NamedByTag is embedded by a provider whose name tag is a key. Its value names the
// member, and it filters nothing.
type NamedByTag struct{}

// Select implements Selector.
func (NamedByTag) Select(tags []string, _ string) Selection {
	return Selection{Cluster: tags, Own: tags}
}

// VolumeID implements Provider.
func (NamedByTag) VolumeID(model.Name) string { return "" }
