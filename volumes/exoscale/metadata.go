package exoscale

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"etcd-manager/internal/text"
	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

const (
	// defaultMetadataURL is metadata.exoscale.com, without the need for DNS.
	defaultMetadataURL = "http://169.254.169.254"
	metadataPath       = "/latest/meta-data"
	maxMetadataValue   = 1024
)

// metadata reads what an instance is told of itself. The SDK's reader has its
// URL and device built in, and cannot be aimed elsewhere.
type metadata struct {
	url   string
	drive string
	http  *http.Client
}

func newMetadata(o volumes.Settings) (*metadata, error) {
	base := cmp.Or(strings.TrimSpace(o.MetadataURL), defaultMetadataURL)
	if kit.ParseBaseURL(base) == nil {
		return nil, fmt.Errorf("--metadata-url is not a base URL: write it like %s", defaultMetadataURL)
	}
	return &metadata{
		url:   strings.TrimSuffix(strings.TrimRight(base, "/"), metadataPath) + metadataPath,
		drive: filepath.Join(o.DeviceDir, "by-label", "cidata"),
		http:  kit.MetadataClient(o),
	}, nil
}

// identify tries the drive first: an instance with no public address has only that.
func (m *metadata) identify(ctx context.Context) (volumes.Machine, error) {
	machine, driveErr := m.fromDrive()
	if driveErr == nil {
		return machine, nil
	}
	machine, err := m.fromService(ctx)
	switch {
	case err == nil:
		return machine, nil
	case errors.Is(driveErr, fs.ErrNotExist):
		return machine, fmt.Errorf("cannot identify this Exoscale instance: there is no drive %s, and the metadata service failed (see --metadata-url): %w", m.drive, err)
	}
	return machine, fmt.Errorf("cannot identify this Exoscale instance: drive %s: %w; metadata service: %w", m.drive, driveErr, err)
}

func (m *metadata) fromDrive() (volumes.Machine, error) {
	f, err := os.Open(m.drive)
	if err != nil {
		return volumes.Machine{}, err
	}
	defer f.Close()
	content, err := readMetaDataFile(f)
	if err != nil {
		return volumes.Machine{}, err
	}
	return machineFrom(parseMetaData(string(content)))
}

func (m *metadata) fromService(ctx context.Context) (volumes.Machine, error) {
	caller := kit.Caller{Tries: 3, CallLimit: 20 * time.Second, RequestLimit: 5 * time.Second, Backoff: wait.Backoff{Min: 100 * time.Millisecond, Max: time.Second}}
	values := map[string]string{}
	for _, key := range []string{"instance-id", "availability-zone", "local-hostname"} {
		var err error
		values[key], err = kit.Call(ctx, caller, key, func(ctx context.Context) (string, error) { return m.get(ctx, key) })
		if err != nil && key != "local-hostname" { // Only people read that one.
			return volumes.Machine{}, err
		}
	}
	return machineFrom(values)
}

func (m *metadata) get(ctx context.Context, key string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, m.url+"/"+key, nil)
	if err != nil {
		return "", err
	}
	resp, err := m.http.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered HTTP %d", req.URL, resp.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxMetadataValue))
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", req.URL, err)
	}
	return strings.TrimSpace(string(body)), nil
}

// parseMetaData reads "key: value" lines, quoted or not. Indented lines belong
// to another key.
func parseMetaData(content string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(string(text.Decode([]byte(content)))) {
		if key, v, ok := strings.Cut(line, ":"); ok && strings.TrimLeft(key, " \t") == key {
			values[strings.Trim(key, ` "'`)] = strings.Trim(strings.TrimSpace(v), `"'`)
		}
	}
	return values
}

// machineFrom is strict, since the zone becomes part of the host that is sent our requests.
func machineFrom(values map[string]string) (volumes.Machine, error) {
	m := volumes.Machine{ID: strings.ToLower(values["instance-id"]), Zone: strings.ToLower(values["availability-zone"]), Name: values["local-hostname"]}
	if !uuidPattern.MatchString(m.ID) {
		return volumes.Machine{}, fmt.Errorf("instance-id %.40q is not the ID of an Exoscale instance", m.ID)
	}
	if !zonePattern.MatchString(m.Zone) {
		return volumes.Machine{}, fmt.Errorf("availability-zone %.40q is not an Exoscale zone", m.Zone)
	}
	return m, nil
}

// The parts of ISO 9660 (ECMA-119) that lead to one file in the root directory.
const (
	sectorSize      = 2048
	firstDescriptor = 16
	maxDescriptors  = 16
	rootRecordAt    = 156
	recordHeader    = 33
	directoryFlag   = 2

	primaryDescriptor = 1
	jolietDescriptor  = 2
	lastDescriptor    = 255

	maxExtent = 64 << 10
)

// readMetaDataFile reads /meta-data from a NoCloud drive without mounting it.
func readMetaDataFile(drive io.ReaderAt) ([]byte, error) {
	sector := make([]byte, sectorSize)
	for n := range int64(maxDescriptors) {
		if _, err := drive.ReadAt(sector, (firstDescriptor+n)*sectorSize); err != nil {
			return nil, fmt.Errorf("reading its volume descriptor: %w", err)
		}
		if string(sector[1:6]) != "CD001" {
			return nil, errors.New("it is not an ISO 9660 image")
		}
		if sector[0] == lastDescriptor {
			break
		}
		if sector[0] != primaryDescriptor && sector[0] != jolietDescriptor {
			continue
		}
		root, err := readExtent(drive, sector[rootRecordAt:])
		if err != nil {
			return nil, err
		}
		if record := findMetaData(root); record != nil {
			return readExtent(drive, record)
		}
	}
	return nil, errors.New("it has no file meta-data")
}

// readExtent reads what a directory record points to.
func readExtent(drive io.ReaderAt, record []byte) ([]byte, error) {
	start := int64(binary.LittleEndian.Uint32(record[2:])) + int64(record[1])
	size := binary.LittleEndian.Uint32(record[10:])
	if size > maxExtent {
		return nil, fmt.Errorf("it has an entry of %d bytes, and the limit is %d", size, maxExtent)
	}
	data := make([]byte, size)
	if n, err := drive.ReadAt(data, start*sectorSize); n < len(data) {
		return nil, fmt.Errorf("it is cut short: %w", err)
	}
	return data, nil
}

func findMetaData(dir []byte) []byte {
	for at := 0; at < len(dir); {
		length := int(dir[at])
		if length == 0 { // A record never crosses into the next sector.
			at += sectorSize - at%sectorSize
			continue
		}
		if length < recordHeader || at+length > len(dir) {
			return nil
		}
		record := dir[at : at+length]
		end := recordHeader + int(record[recordHeader-1])
		if end <= length && record[25]&directoryFlag == 0 && isMetaData(string(record[recordHeader:end])) {
			return record
		}
		at += length
	}
	return nil
}

// isMetaData knows the name in Joliet's UCS-2, and as plain ISO 9660 mangles it.
func isMetaData(name string) bool {
	name, _, _ = strings.Cut(strings.ReplaceAll(name, "\x00", ""), ";")
	name = strings.ReplaceAll(strings.ToLower(strings.TrimSuffix(name, ".")), "_", "-")
	return name == "meta-data" || name == "meta-dat"
}
