package volumes

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/kopsstate"
	"etcd-manager/internal/model"
)

// kopsStateFile is where kOps' etcd-manager lists the members on a volume, its own among them.
const kopsStateFile = "state"

// tagNamer is a Provider that embeds NamedByTag.
type tagNamer interface{ namesByTag() }

func (NamedByTag) namesByTag() {}

// Unnamed is empty unless --volume-name-tag should name the volume's member and does not, as when it
// is mistyped. The member then goes by the volume's ID or name, as under kOps' etcd-manager.
func Unnamed(p Provider, v Volume, nameTag string) string {
	hasValue := func(tag string) bool { return strings.HasPrefix(tag, nameTag+"=") && tag != nameTag+"=" }
	if _, ok := p.(tagNamer); !ok || nameTag == "" || slices.ContainsFunc(v.Tags, hasValue) {
		return ""
	}
	return fmt.Sprintf("volume %s has no value for the tag %.140q that --volume-name-tag names, so its member is called %s", label(v), nameTag, v.Member)
}

// CheckMember fails if the flags or the tags give a volume, whose files are in dir, another
// name than its data has. Under that name the data would be set aside, or join a second
// time. It only reads.
func CheckMember(p Provider, v Volume, dir string, o Options) error {
	if _, ok := p.(tagNamer); !ok {
		return nil
	}
	unnamed := Unnamed(p, v, o.NameTag)
	found, _ := readIdentity(dir, o.Cluster) // CheckIdentity judges the file.
	if copied := found.Volume != "" && found.Volume != v.ID; found.Member == v.Member || copied && unnamed == "" {
		return nil
	}
	contents, err := o.Inspect(dir)
	if err != nil {
		return err
	}
	holds := "member " + string(found.Member)
	switch listed := kopsMembers(dir); {
	case found.Member != "":
	case !contents.HasData, contents.Member == v.Member:
		return nil
	case contents.Member != "":
		holds = "member " + string(contents.Member)
	case slices.Contains(listed, v.Member), len(listed) == 0 && unnamed == "":
		return nil
	case len(listed) > 0:
		holds = fmt.Sprintf("one of the members %.140q", listed)
	default:
		holds = "a member whose name is not recorded"
	}
	if unnamed != "" {
		return fmt.Errorf("it holds %s, but %s: correct that flag or the tag", holds, unnamed)
	}
	return fmt.Errorf("it holds %s, but its tags now name %s: correct them, --volume-name-tag or --cluster-name", holds, v.Member)
}

// kopsMembers is empty if the file is missing or cut short.
func kopsMembers(dir string) (names []model.Name) {
	data, _ := fsutil.ReadFile(filepath.Join(dir, kopsStateFile), kopsstate.MaxSize)
	state, _ := kopsstate.Decode(data)
	for _, node := range state.Nodes {
		names = append(names, node.Name)
	}
	return names
}
