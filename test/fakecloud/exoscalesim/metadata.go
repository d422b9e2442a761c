package exoscalesim

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"strings"

	"etcd-manager/test/fakecloud"
)

func (s *Sim) metadata(r *http.Request) fakecloud.Reply {
	id, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, fakecloud.MetadataPrefix), "/latest/meta-data/")
	i, found := s.Instance(id)
	value := map[string]string{
		"instance-id": i.ID, "vm-id": i.ID, "availability-zone": s.Zone(),
		"local-hostname": i.Name, "public-hostname": i.Name, "cloud-identifier": "Exoscale Compute Platform",
		"local-ipv4": i.PublicIP.String(), "public-ipv4": i.PublicIP.String(), // Both are public.
	}[key]
	if !found || i.Private || value == "" {
		return fakecloud.Reply{Status: http.StatusNotFound, Text: "404 page not found\n"}
	}
	return fakecloud.Reply{Status: http.StatusOK, Text: value}
}

// CIData is the image of an instance's NoCloud drive, for by-label/cidata.
func (s *Sim) CIData(i Instance) []byte {
	format := "instance-id: %s\navailability-zone: %s\nlocal-hostname: %s\n"
	if s.options.QuotedCIData {
		format = "---\ninstance-id: %q\r\navailability-zone: '%s'\nlocal-hostname: %q\nother:\n  instance-id: nested\n"
	}
	return isoImage("META_DAT.;1", fmt.Sprintf(format, i.ID, s.Zone(), i.Name))
}

// isoImage is a bare ISO 9660 image with one small file.
func isoImage(name, content string) []byte {
	const sector, primary, terminator, root, file = 2048, 16, 17, 18, 19
	record := func(name string, at, size uint32, flags byte) []byte {
		r := make([]byte, (33+len(name)+1)&^1)
		r[0], r[25], r[32] = byte(len(r)), flags, byte(len(name))
		for offset, n := range map[int]uint32{2: at, 10: size} {
			binary.LittleEndian.PutUint32(r[offset:], n)
			binary.BigEndian.PutUint32(r[offset+4:], n)
		}
		copy(r[33:], name)
		return r
	}
	image := make([]byte, (file+1)*sector)
	copy(image[primary*sector:], "\x01CD001\x01")
	copy(image[primary*sector+40:], fmt.Sprintf("%-32s", "cidata"))
	copy(image[primary*sector+156:], record("\x00", root, sector, 2))
	copy(image[terminator*sector:], "\xffCD001\x01")
	at := root * sector
	for _, r := range [][]byte{record("\x00", root, sector, 2), record("\x01", root, sector, 2), record(name, file, uint32(len(content)), 0)} {
		at += copy(image[at:], r)
	}
	copy(image[file*sector:], content)
	return image
}
