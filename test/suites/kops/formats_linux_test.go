package kops

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"etcd-manager/internal/kopsstate"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// schema gives the fields of a message by number.
type schema map[protowire.Number]field

type field struct {
	wire   protowire.Type
	nested schema
}

// stateSchema is that of kOps' etcd-manager, written out apart from our decoder.
func stateSchema() schema {
	number, text := field{wire: protowire.VarintType}, field{wire: protowire.BytesType}
	node := schema{1: text, 2: text, 3: text, 4: text, 5: number}
	cluster := schema{1: number, 5: text, 7: {protowire.BytesType, node}}
	return schema{1: number, 2: {protowire.BytesType, cluster}, 3: text, 4: number}
}

func (s schema) check(data []byte) error {
	for len(data) > 0 {
		number, wire, size := protowire.ConsumeField(data)
		if size < 0 {
			return protowire.ParseError(size)
		}
		f, known := s[number]
		if !known || f.wire != wire {
			return fmt.Errorf("the schema has no field %d of wire type %d", number, wire)
		}
		if f.nested != nil {
			value, _ := protowire.ConsumeBytes(data[protowire.SizeTag(number):])
			if err := f.nested.check(value); err != nil {
				return fmt.Errorf("in field %d: %w", number, err)
			}
		}
		data = data[size:]
	}
	return nil
}

func decodeState(path string) (kopsstate.State, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = stateSchema().check(data)
	}
	if err != nil {
		return kopsstate.State{}, err
	}
	return kopsstate.Decode(data)
}

// wantState waits until the state file of each member lists just these members.
func (c *cluster) wantState(token model.Token, version string, members ...*member) {
	c.t.Helper()
	v, err := model.ParseVersion(version)
	need.NoError(c.t, err)
	want := kopsstate.State{Token: token, EtcdVersion: v}
	for _, m := range members {
		at := func(port string) []string { return []string{"https://" + string(m.name) + suffix + ":" + port} }
		want.Nodes = append(want.Nodes, kopsstate.Node{Name: m.name, PeerURLs: at("2380"), ClientURLs: at("4001"), QuarantineURLs: at("3994"), TLS: true})
	}
	for _, m := range members {
		need.Eventually(c.t, rig.Patience, "a current state file on "+string(m.name), func(context.Context) error {
			got, err := decodeState(m.statePath())
			slices.SortFunc(got.Nodes, func(a, b kopsstate.Node) int { return strings.Compare(string(a.Name), string(b.Name)) })
			if err == nil && !reflect.DeepEqual(got, want) {
				err = fmt.Errorf("it holds %+v, not %+v", got, want)
			}
			return err
		})
	}
}

// sharedFields lists each field, with its JSON type, of the files that kOps'
// etcd-manager reads in a store.
func sharedFields(t *testing.T, store string) map[string]bool {
	t.Helper()
	fields := map[string]bool{}
	var add func(path string, value json.RawMessage)
	add = func(path string, value json.RawMessage) {
		var object map[string]json.RawMessage
		if value[0] != '{' {
			fields[fmt.Sprintf("%s (quoted: %t)", path, value[0] == '"')] = true
			return
		}
		need.NoError(t, json.Unmarshal(value, &object))
		for key, inner := range object {
			add(path+"."+key, inner)
		}
	}
	for path := range fingerprint(t, store) {
		if name := filepath.Base(path); slices.Contains([]string{"_etcd_backup.meta", "_command.json", "etcd-cluster-spec", "etcd-cluster-created"}, name) {
			add(name, json.RawMessage(read(t, filepath.Join(store, path))))
		}
	}
	return fields
}

// wantSharedFormats checks that kOps' etcd-manager would read the store, and find
// a marker and no command there.
func wantSharedFormats(t *testing.T, store string) {
	t.Helper()
	sample := t.TempDir()
	unpack(t, "store.tar.gz", sample)
	need.NoError(t, os.RemoveAll(filepath.Join(sample, sampleCommand)))
	if got, want := sharedFields(t, store), sharedFields(t, sample); !maps.Equal(got, want) {
		t.Errorf("the shared files have the fields %v, and the sample's %v", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
}

// fingerprint maps every path below dir to its mode and checksum. It passes over
// what a running daemon removes meanwhile.
func fingerprint(t *testing.T, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	need.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, e fs.DirEntry, err error) error {
		sum := sha256.New()
		if err == nil && e.Type().IsRegular() {
			var f *os.File
			if f, err = os.Open(filepath.Join(dir, path)); err == nil {
				defer f.Close()
				_, err = io.Copy(sum, f)
			}
		}
		if os.IsNotExist(err) {
			return nil
		} else if err == nil {
			all[path] = fmt.Sprintf("%s %x", e.Type(), sum.Sum(nil))
		}
		return err
	}))
	return all
}

func wantUntouched(t *testing.T, dir string, before map[string]string) {
	t.Helper()
	after := fingerprint(t, dir)
	paths := maps.Clone(before)
	maps.Copy(paths, after)
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if before[path] != after[path] {
			t.Errorf("%s in %s was %q, and is %q", path, dir, before[path], after[path])
		}
	}
}

// backups names those that kOps' etcd-manager would list.
func backups(store string) (names []string) {
	files, _ := filepath.Glob(filepath.Join(store, "*", "_etcd_backup.meta"))
	for _, file := range files {
		names = append(names, filepath.Base(filepath.Dir(file)))
	}
	return names
}

// awaitBackups waits for so many new backups.
func awaitBackups(t *testing.T, store string, count int) {
	t.Helper()
	old := backups(store)
	need.Eventually(t, rig.Patience, "new backups", func(context.Context) error {
		if fresh := slices.DeleteFunc(backups(store), func(name string) bool { return slices.Contains(old, name) }); len(fresh) < count {
			return fmt.Errorf("there are %d of %d", len(fresh), count)
		}
		return nil
	})
}
