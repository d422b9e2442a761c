package kit

import (
	"context"
	"slices"
	"sync"
	"time"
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

// Token keeps a token until most of its life has passed.
type Token struct {
	// Fetch gets a new one. Its life is a span, since clocks may differ.
	Fetch func(context.Context) (token string, life time.Duration, err error)
	// Secrets hears of each token.
	Secrets *Secrets

	cache Cache[issued]
}

type issued struct {
	token string
	renew time.Time
}

// Get returns a token that is still good.
func (t *Token) Get(ctx context.Context) (string, error) {
	fresh := false
	fetch := func() (issued, error) {
		token, life, err := t.Fetch(ctx)
		t.Secrets.Add(token)
		fresh = true
		return issued{token, time.Now().Add(life - life/10)}, err
	}
	got, err := t.cache.Get(ctx, "", fetch)
	if err == nil && !fresh && !time.Now().Before(got.renew) {
		t.Forget()
		got, err = t.cache.Get(ctx, "", fetch)
	}
	return got.token, err
}

// Forget drops a token that was refused.
func (t *Token) Forget() { t.cache.Forget() }
