package history

// SetMemory makes a little data take the path of a lot.
func (t *Timeline) SetMemory(bytes int) { t.memory = bytes }
