package digitalocean

import (
	"fmt"
	"slices"
	"strings"

	"etcd-manager/internal/text"
	"etcd-manager/volumes"
)

// canonical spells a tag or a flag as key=value, in lower case. DigitalOcean's tags
// have a colon where kOps' flags have an equals sign, and ignore case.
func canonical(tag string) string {
	if i := strings.IndexAny(tag, ":="); i >= 0 {
		tag = tag[:i] + "=" + tag[i+1:]
	}
	return strings.ToLower(tag)
}

// labels lists each tag that has a value twice, as key=value and as key.
func labels(tags []string) (all []string) {
	for _, tag := range tags {
		all = append(all, canonical(tag))
		if key, _, ok := strings.Cut(canonical(tag), "="); ok {
			all = append(all, key)
		}
	}
	return all
}

// Select takes a name tag without a value, such as kOps' etcdCluster-main, to select peers
// too: it is all that tells kOps' etcd clusters apart. One with a value narrows as usual.
func (*provider) Select(tags []string, nameTag string) (s volumes.Selection) {
	for _, tag := range tags {
		s.Cluster = append(s.Cluster, canonical(tag))
	}
	s.Own = s.Cluster
	if nameTag != "" {
		s.Own = append(slices.Clone(s.Cluster), canonical(nameTag))
	}
	if !strings.Contains(canonical(nameTag), "=") {
		s.Cluster = s.Own
	}
	return s
}

// withheld says why a Droplet may not take a volume. As in kOps' etcd-manager, each tag with
// a value by which a flag selects the volume must be on the Droplet too.
func withheld(volumeTags, flags []string, self metadata) string {
	own := labels(self.Tags)
	for _, flag := range flags {
		for _, tag := range volumeTags {
			if strings.Contains(tag, ":") && slices.Contains(labels([]string{tag}), canonical(flag)) && !slices.Contains(own, canonical(tag)) {
				return fmt.Sprintf("it is for a Droplet with the tag %.100q, which this one lacks; if it is meant for this one, run `doctl compute droplet tag %d --tag-name %s`",
					tag, self.ID, text.ShellQuote(text.Clean(tag)))
			}
		}
	}
	return ""
}
