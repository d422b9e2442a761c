package pool

import "time"

// Hurry shortens the pauses, and sets how long a lagging status is waited for.
func (m *Manager) Hurry(patience time.Duration) { m.poll, m.patience = 10*time.Millisecond, patience }
