package vm

import (
	"encoding/json"
	"fmt"
	"io"
)

// monitor speaks the QEMU Machine Protocol.
type monitor struct {
	conn    io.ReadWriteCloser
	replies *json.Decoder
}

func newMonitor(conn io.ReadWriteCloser) (*monitor, error) {
	m := &monitor{conn, json.NewDecoder(conn)}
	return m, m.execute("qmp_capabilities", struct{}{})
}

func (m *monitor) execute(command string, arguments any) error {
	if err := json.NewEncoder(m.conn).Encode(map[string]any{"execute": command, "arguments": arguments}); err != nil {
		return fmt.Errorf("%s: %w", command, err)
	}
	for { // The greeting and events are passed over.
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := m.replies.Decode(&reply); {
		case err != nil:
			return fmt.Errorf("%s: %w", command, err)
		case reply.Error != nil:
			return fmt.Errorf("%s: %s", command, reply.Error.Desc)
		case reply.Return != nil:
			return nil
		}
	}
}
