package exoscale

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"testing"

	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

// images were made by `genisoimage -V cidata` with -J -r, with -r, and with -iso-level 3.
func images(t testing.TB) (all [][]byte) {
	for _, name := range []string{"joliet", "rockridge", "level3"} {
		packed, err := os.ReadFile("testdata/" + name + ".iso.gz")
		if err != nil {
			t.Fatal(err)
		}
		r, err := gzip.NewReader(bytes.NewReader(packed))
		if err != nil {
			t.Fatal(err)
		}
		image, err := io.ReadAll(r)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, image)
	}
	return all
}

func TestTheDriveComesBeforeTheService(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	t.Setenv("EXOSCALE_ZONE", "")
	i := z.instance()
	self := func(drive []byte) volumes.Machine {
		need.NoError(t, os.WriteFile(filepath.Join(z.dir, i.ID, "by-label", "cidata"), drive, 0o600))
		m, err := z.provider(i, volumes.Settings{}).Self(t.Context())
		need.NoError(t, err)
		return m
	}
	for n, image := range images(t) {
		if got := self(image); got != (volumes.Machine{ID: "3f2a9c1e-7b44-4d0a-9e55-0123456789ab", Name: "cp-1", Zone: "de-fra-1"}) {
			t.Errorf("image %d says %+v", n, got)
		}
	}
	if got := self(make([]byte, 1<<16)); got != (volumes.Machine{ID: i.ID, Name: i.Name, Zone: "ch-gva-2"}) || z.APICalls() != 0 {
		t.Errorf("with a blank drive: %+v, after API calls %v", got, z.Calls())
	}
}

func TestNoIdentity(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	_, err := z.provider(exoscalesim.Instance{ID: "gone"}, volumes.Settings{}).Self(t.Context())
	need.Error(t, err, "no drive", "--metadata-url", "HTTP 404")
	_, err = machineFrom(map[string]string{"instance-id": z.instance().ID, "availability-zone": "example.org/"})
	need.Error(t, err, "not an Exoscale zone")
}

func FuzzReadMetaDataFile(f *testing.F) {
	for _, image := range images(f) {
		f.Add(image)
		f.Add(image[:len(image)*3/4])
	}
	f.Fuzz(func(t *testing.T, image []byte) {
		if text, err := readMetaDataFile(bytes.NewReader(image)); err == nil && !bytes.Contains(image, text) {
			t.Errorf("read %q, which the image does not hold", text)
		}
	})
}

func FuzzParseMetaData(f *testing.F) {
	f.Add("\ufeffinstance-id: \"3F2A9C1E-7b44-4d0a-9e55-0123456789ab\" \r\navailability-zone: 'ch-dk-2'\n  a: b")
	f.Fuzz(func(t *testing.T, text string) {
		if m, err := machineFrom(parseMetaData(text)); err == nil && (len(m.ID) != 36 || filepath.Base(m.Zone) != m.Zone) {
			t.Errorf("%q gave %+v", text, m)
		}
	})
}
