package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhatEndsAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		lasts := func(what string, pause func(context.Context, time.Duration) error, d, want time.Duration, wantErr error) {
			t.Helper()
			start := time.Now()
			if err := pause(ctx, d); !errors.Is(err, wantErr) || time.Since(start) != want {
				t.Errorf("%s: %v after %s, want %v after %s", what, err, time.Since(start), wantErr, want)
			}
		}
		s := NewSignal()
		lasts("no signal", For, time.Minute, time.Minute, nil)
		s.Send()
		s.Send()
		lasts("an earlier signal", s.For, time.Minute, 0, nil)
		lasts("two signals count as one", s.For, time.Minute, time.Minute, nil)
		time.AfterFunc(time.Minute, s.Send)
		lasts("a signal meanwhile", s.For, time.Hour, time.Minute, nil)
		lasts("the context", For, 2*time.Hour, 57*time.Minute, context.DeadlineExceeded)
		s.Send()
		lasts("a signal after the context's end", s.For, 0, 0, context.DeadlineExceeded)
	})
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	b := Backoff{Min: time.Second, Max: 5 * time.Second}
	seen := map[time.Duration]bool{}
	for range 100 {
		for _, full := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, b.Max, b.Max} {
			got := b.Next()
			if got > full || got < full*3/4 {
				t.Fatalf("a pause of %s, want up to a quarter less than %s", got, full)
			}
			seen[got] = true
		}
		b.Reset()
	}
	if len(seen) < 100 {
		t.Errorf("only %d different pauses: nodes would stay in step", len(seen))
	}
}

func TestTicksFallTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		for _, want := range []time.Duration{time.Second, 2 * time.Second} {
			if err := errors.Join(For(t.Context(), 300*time.Millisecond), Tick(t.Context(), time.Second)); err != nil || time.Since(began) != want {
				t.Fatalf("woke after %s, not %s: %v", time.Since(began), want, err)
			}
		}
	})
}
