// Package bench measures the real binary against bare etcd, in the same run.
// Run it with "make bench".
package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
)

// figure is one measured quantity. Bare is empty where etcd has no counterpart.
type figure struct {
	Name   string    `json:"name"`
	Unit   string    `json:"unit"`
	Ours   []float64 `json:"ours"`
	Bare   []float64 `json:"bare,omitempty"`
	Target string    `json:"target"`
	Met    bool      `json:"met"`
}

// samples is how often to measure: BENCH_SAMPLES, or else the usual number.
func samples(usual int) int {
	if n, err := strconv.Atoi(os.Getenv("BENCH_SAMPLES")); err == nil && n > 0 {
		return n
	}
	return usual
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func spread(values []float64) string {
	return fmt.Sprintf("%.4g (%.4g to %.4g, n=%d)", median(values), slices.Min(values), slices.Max(values), len(values))
}

// record prints a figure, and appends it to the file that BENCH_OUT names. A
// missed target fails the benchmark.
func record(b *testing.B, f figure) {
	b.Helper()
	line := fmt.Sprintf("%s: %s %s", f.Name, spread(f.Ours), f.Unit)
	if len(f.Bare) > 0 {
		line += fmt.Sprintf("; bare etcd %s, ratio %.2f", spread(f.Bare), median(f.Ours)/median(f.Bare))
	}
	if f.Target != "" {
		line += "; target " + f.Target
	}
	fmt.Println(line)
	if f.Target != "" && !f.Met {
		b.Errorf("missed: %s", line)
	}
	path := os.Getenv("BENCH_OUT")
	if path == "" {
		return
	}
	out, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		b.Fatal(err)
	}
	defer out.Close()
	if err := json.NewEncoder(out).Encode(f); err != nil {
		b.Fatal(err)
	}
}
