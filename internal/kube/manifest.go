package kube

import (
	"maps"
	"slices"
	"strings"
)

// Manifest is the object as YAML that kubectl apply takes, whether or not the object
// exists now. It is nil for another form. A comment on top has what was left out for that.
func (w View) Manifest() []byte {
	if w.Form != FormObject {
		return nil
	}
	t := clone(w.tree).(tree)
	delete(t.at("metadata"), "managedFields")
	aside := tree{}
	for _, path := range tiedToOldObject(t) {
		if parent, name := t.at(path[:len(path)-1]...), path[len(path)-1]; parent[name] != nil {
			parent.move(name, aside, strings.Join(path, "."))
		}
	}
	setAsideEmptyUnknowns(t, "", aside)

	var comment string
	if w.Hidden {
		comment = "The values are hidden, so kubectl refuses this. --show-secrets shows them.\n"
	}
	if len(aside) > 0 {
		comment += "Left out, so that this can be applied:\n" + indent("  ", writeYAML(aside))
	}
	return []byte(indent("# ", comment) + writeYAML(t))
}

func indent(prefix, lines string) string {
	var out strings.Builder
	for line := range strings.Lines(lines) {
		out.WriteString(prefix + line)
	}
	return out.String()
}

// tiedToOldObject lists the fields that the API server sets, and those that name a UID,
// which a new object does not keep.
func tiedToOldObject(t tree) (paths [][]string) {
	// An object whose owner has another UID by now would be collected at once.
	for _, name := range []string{"uid", "resourceVersion", "generation", "selfLink", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "ownerReferences"} {
		paths = append(paths, []string{"metadata", name})
	}
	switch {
	case t.is("PersistentVolume"):
		// A volume whose claim has another UID is reclaimed, which may destroy its disk.
		paths = append(paths, []string{"spec", "claimRef", "uid"}, []string{"spec", "claimRef", "resourceVersion"})
	case t.is("PersistentVolumeClaim"):
		// With this, a new claim counts as lost and is not bound again.
		paths = append(paths, []string{"metadata", "annotations", "pv.kubernetes.io/bind-completed"})
	case t.is("Job.batch") && t.at("spec")["manualSelector"] != true:
		paths = append(paths, []string{"spec", "selector"})
		for _, label := range []string{"controller-uid", "batch.kubernetes.io/controller-uid"} {
			paths = append(paths, []string{"metadata", "labels", label}, []string{"spec", "template", "metadata", "labels", label})
		}
	}
	return paths
}

// setAsideEmptyUnknowns lets a newer Kubernetes' objects be applied, since protobuf
// stores even the fields that were never set. An unknown field with a value stays, and
// kubectl refuses it: applying the rest would lose it.
func setAsideEmptyUnknowns(value any, path string, aside tree) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			setAsideEmptyUnknowns(item, path, aside)
		}
	case tree:
		for _, name := range slices.Collect(maps.Keys(value)) {
			if list, _ := value[name].([]any); strings.HasPrefix(name, unknownField) && len(list) == 1 && isZero(list[0]) {
				value.move(name, aside, path+name)
			} else {
				setAsideEmptyUnknowns(value[name], path+name+".", aside)
			}
		}
	}
}
