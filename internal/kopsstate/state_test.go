package kopsstate

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

func samples(t testing.TB) (files [][]byte) {
	t.Helper()
	f, err := os.Open(need.Shared(t, "kops-etcd-manager/volumes.tar.gz"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	unzipped, err := gzip.NewReader(f)
	if err != nil {
		t.Fatal(err)
	}
	for archive := tar.NewReader(unzipped); len(files) < 3; {
		header, err := archive.Next()
		if err != nil {
			t.Fatal(err)
		}
		if path.Base(header.Name) == "state" {
			data, err := io.ReadAll(archive)
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, data)
		}
	}
	return files
}

func TestSamples(t *testing.T) {
	const host = "https://n1.internal.example.k8s.local"
	n1 := Node{Name: "n1", PeerURLs: []string{host + ":2380"}, ClientURLs: []string{host + ":4001"}, QuarantineURLs: []string{host + ":3994"}, TLS: true}
	for _, data := range samples(t) {
		s, err := Decode(data)
		if err != nil || s.Token != "xkvWDb8PQJGOIPiMWeQASA" || s.EtcdVersion.String() != "3.6.18" || s.Quarantined || len(s.Nodes) != 3 ||
			!slices.ContainsFunc(s.Nodes, func(n Node) bool { return reflect.DeepEqual(n, n1) }) {
			t.Fatalf("decoded %+v, %v", s, err)
		}
		if !bytes.Equal(s.Encode(), data) {
			t.Errorf("encoded\n%q, but upstream wrote\n%q", s.Encode(), data)
		}
		for length := range data {
			cut, err := Decode(data[:length])
			if err == nil && !bytes.Equal(cut.Encode(), data[:length]) || err != nil && !reflect.DeepEqual(cut, State{}) {
				t.Errorf("cut at %d is neither an error nor a prefix: %+v, %v", length, cut, err)
			}
		}
	}
}

const stateCluster, stateVersion, clusterToken, clusterNode = 2, 3, 5, 7

func appendText(out []byte, number protowire.Number, value string) []byte {
	return protowire.AppendString(protowire.AppendTag(out, number, protowire.BytesType), value)
}

func appendFlag(out []byte, number protowire.Number) []byte {
	return protowire.AppendVarint(protowire.AppendTag(out, number, protowire.VarintType), 1)
}

func inNode(node []byte) []byte {
	return appendText(nil, stateCluster, string(appendText(nil, clusterNode, string(node))))
}

func TestLaterFieldsAndNominalVersions(t *testing.T) {
	cluster := appendText(appendFlag(nil, 1), clusterToken, "token") // With a desired size.
	data := appendText(appendText(appendText(nil, stateCluster, string(cluster)), stateVersion, "v3.5.9"), 99, "\xff")
	want := State{Token: "token", EtcdVersion: model.Version{Major: 3, Minor: 5, Patch: 9}}
	if s, err := Decode(data); err != nil || !reflect.DeepEqual(s, want) {
		t.Errorf("decoded %+v, %v", s, err)
	}
}

func TestDamageIsRefused(t *testing.T) {
	for name, data := range map[string][]byte{
		"zeros":                  make([]byte, 458),
		"too large":              appendText(nil, 99, string(make([]byte, MaxSize))),
		"token leaves folder":    State{Token: "../other"}.Encode(),
		"no version":             appendText(nil, stateVersion, "latest"),
		"a flag for a token":     appendText(nil, stateCluster, string(appendFlag(nil, clusterToken))),
		"a flag for a name":      inNode(appendFlag(nil, 1)),
		"text for a flag":        inNode(appendText(nil, 5, "yes")),
		"a name that is no text": inNode(appendText(nil, 1, "\xff")),
		"a URL that is no text":  inNode(appendText(nil, 2, "\xff")),
		"a URL that was no text": State{Token: "t", Nodes: []Node{{PeerURLs: []string{"\xff"}}}}.Encode(),
	} {
		if s, err := Decode(data); err == nil {
			t.Errorf("%s: decoded %+v", name, s)
		}
	}
	if _, err := Decode(appendFlag(nil, stateCluster)); !errors.Is(err, errWrongType) {
		t.Errorf("a flag in place of the cluster: %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte{})
	f.Add(State{NewCluster: true, Quarantined: true, Token: "t", EtcdVersion: model.Version{Major: 3, Minor: 6},
		Nodes: []Node{{}, {Name: "a", PeerURLs: []string{"", "https://a:2380"}, TLS: true}}}.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := Decode(data)
		if err != nil {
			return
		}
		if again, err := Decode(s.Encode()); err != nil || !reflect.DeepEqual(again, s) {
			t.Errorf("%+v came back as %+v, %v", s, again, err)
		}
	})
}
