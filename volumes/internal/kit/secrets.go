package kit

import (
	"slices"
	"sync"
)

// Secrets are those that change, such as tokens. The latest few are kept out of errors.
type Secrets struct {
	mu     sync.Mutex
	latest []string
}

// Add notes secrets that are about to be used.
func (s *Secrets) Add(secrets ...string) {
	const most = 16
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range secrets {
		s.latest = append(slices.DeleteFunc(s.latest, func(old string) bool { return old == secret }), secret)
	}
	s.latest = s.latest[max(0, len(s.latest)-most):]
}

// Redact takes the secrets out of a text. The receiver may be nil.
func (s *Secrets) Redact(text string) string {
	if s == nil {
		return text
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range s.latest {
		text = Redact(text, secret)
	}
	return text
}
