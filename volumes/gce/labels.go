package gce

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"

	"etcd-manager/internal/model"
	"etcd-manager/volumes/internal/kit"
)

// checkLabels refuses a tag that no disk can carry, and that could change the meaning of a filter.
func checkLabels(tags []string) error {
	foreign := func(r rune) bool { return r != '-' && r != '_' && !unicode.In(r, unicode.Ll, unicode.Lo, unicode.N) }
	for _, tag := range tags {
		if key, value, _ := strings.Cut(tag, "="); strings.ContainsFunc(key+value, foreign) {
			return fmt.Errorf("the tag %.140q cannot be a Compute Engine label, which has only lower-case letters, digits, '-' and '_': kOps writes '-' for each '.'", tag)
		}
	}
	return nil
}

// filter narrows a listing. It leaves out bare keys, since the API may not count an empty label as there.
func filter(tags []string) string {
	var terms []string
	for _, tag := range tags {
		if key, value, _ := strings.Cut(tag, "="); value != "" {
			terms = append(terms, fmt.Sprintf(`(labels.%s = "%s")`, key, value))
		}
	}
	return strings.Join(terms, " ")
}

// memberName reads a label in which kOps has escaped each special byte as "-" and two hex digits.
func memberName(cluster, label, diskName string) (model.Name, error) {
	value, err := url.PathUnescape(strings.ReplaceAll(label, "-", "%"))
	if err != nil {
		return model.Name(diskName), fmt.Errorf("its name label %.70q has a '-' without two hex digits after it: write '-2d' for a '-' and '-2f' for a '/'", label)
	}
	return kit.MemberName(cluster, value, diskName), nil
}
