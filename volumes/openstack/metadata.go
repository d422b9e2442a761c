package openstack

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"etcd-manager/volumes/internal/kit"
)

const (
	// maxDrive is twice the size of the config drives that Nova makes.
	maxDrive    = 128 << 20
	maxMetadata = 1 << 20
	sectorSize  = 512
)

// identity is the part of meta_data.json that we need.
type identity struct {
	ID          string `json:"uuid"`
	Project     string `json:"project_id"`
	LaunchIndex *int   `json:"launch_index"`
}

// identify tries the config drive first. A cloud may have only that, or only the service.
func (p *provider) identify(ctx context.Context) (identity, error) {
	return p.self.Get(ctx, "", func() (identity, error) {
		self, driveErr := p.readDrive()
		if driveErr == nil {
			return self, nil
		}
		self, err := kit.JSON[identity](ctx, p.metadata, kit.Request{Operation: getMetadata, Path: "/openstack/latest/meta_data.json"})
		if err == nil && !isUUID(self.ID) {
			err = fmt.Errorf("%w: it has no server ID", kit.ErrBadReply)
		}
		if err != nil {
			return self, fmt.Errorf("is this machine an OpenStack server? Its config drive: %w; the metadata service (see --metadata-url): %w", driveErr, err)
		}
		return self, nil
	})
}

func (p *provider) readDrive() (identity, error) {
	for _, label := range []string{"config-2", "CONFIG-2"} {
		drive, err := os.Open(filepath.Join(p.opts.DeviceDir, "by-label", label))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return identity{}, err
		}
		defer drive.Close()
		return searchDrive(drive)
	}
	return identity{}, errors.New("there is none")
}

// searchDrive finds meta_data.json without a mount. The drive is ISO 9660 or FAT, written in one
// go, so each file is whole and starts a sector. It has a copy for each version, and all must agree.
func searchDrive(drive io.ReaderAt) (found identity, err error) {
	sectors := bufio.NewReaderSize(io.NewSectionReader(drive, 0, maxDrive), 64<<10)
	for at := int64(0); err == nil; at += sectorSize {
		var file identity
		if start, _ := sectors.Peek(2); string(start) == `{"` && // Discard meets the same error.
			json.NewDecoder(io.NewSectionReader(drive, at, maxMetadata)).Decode(&file) == nil && isUUID(file.ID) && file.LaunchIndex != nil {
			if found.ID != "" && found.ID != file.ID {
				return identity{}, errors.New("it names several servers")
			}
			found = file
		}
		_, err = sectors.Discard(sectorSize)
	}
	switch {
	case !errors.Is(err, io.EOF):
		return identity{}, err
	case found.ID == "":
		return identity{}, errors.New("it has no meta_data.json")
	}
	return found, nil
}

// isUUID is checked of every ID that goes into a path.
func isUUID(id string) bool { return len(id) == 36 && strings.Trim(id, "0123456789abcdef-") == "" }
