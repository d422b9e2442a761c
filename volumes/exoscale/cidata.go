package exoscale

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
)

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
