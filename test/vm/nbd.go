package vm

import (
	"encoding/binary"
	"fmt"
	"io"
)

// The network block device protocol, in its old style, which needs no negotiation.
const (
	nbdOldStyle   = 0x00420281861253
	nbdReplyMagic = 0x67446698
	// nbdCanFlush leaves out FUA, for which qemu then sends a flush.
	nbdCanFlush = 1 | 4

	nbdRead, nbdWrite, nbdDisconnect, nbdFlush = 0, 1, 2, 3
)

type nbdGreeting struct {
	Magic       [8]byte
	Style, Size uint64
	Flags       uint32
	_           [124]byte
}

type nbdRequest struct {
	Magic          uint32
	Flags, Command uint16
	Cookie, Offset uint64
	Length         uint32
}

type nbdReply struct {
	Magic, Error uint32
	Cookie       uint64
}

// serve is the disk's side of a connection from qemu. It returns when that ends.
func (d *Disk) serve(conn io.ReadWriter) error {
	greeting := nbdGreeting{Magic: [8]byte([]byte("NBDMAGIC")), Style: nbdOldStyle, Size: uint64(d.Size()), Flags: nbdCanFlush}
	if err := binary.Write(conn, binary.BigEndian, greeting); err != nil {
		return err
	}
	for {
		var r nbdRequest
		if err := binary.Read(conn, binary.BigEndian, &r); err != nil {
			return err
		}
		reply, err := binary.Append(nil, binary.BigEndian, nbdReply{Magic: nbdReplyMagic, Cookie: r.Cookie})
		if err != nil {
			return err
		}
		data, done := make([]byte, r.Length), true
		switch r.Command {
		case nbdRead:
			err = d.read(data, int64(r.Offset))
			reply = append(reply, data...)
		case nbdWrite, nbdFlush:
			if _, err = io.ReadFull(conn, data); err == nil {
				done, err = d.apply(Request{Flush: r.Command == nbdFlush, Offset: int64(r.Offset), Data: data})
			}
		case nbdDisconnect:
			return nil
		default:
			err = fmt.Errorf("the NBD command %d was not offered", r.Command)
		}
		if err != nil {
			return err
		}
		if !done { // Hanging up would show the guest an I/O error, which a power cut does not.
			_, err := io.Copy(io.Discard, conn)
			return err
		}
		if _, err := conn.Write(reply); err != nil {
			return err
		}
	}
}
