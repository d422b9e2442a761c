// Package bench measures the real binary against bare etcd, in the same run.
// Run it with "make bench".
package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/suites/bench/figures"
)

type figure = figures.Figure

// samples is how often to measure: BENCH_SAMPLES, or else the usual number.
func samples(usual int) int {
	if n, err := strconv.Atoi(os.Getenv("BENCH_SAMPLES")); err == nil && n > 0 {
		return n
	}
	return usual
}

func median(s figures.Samples) float64 { return s.Median() }

// record prints a figure, and appends it to the file that BENCH_OUT names. A
// missed target fails the benchmark.
func record(b *testing.B, f figure) {
	b.Helper()
	line := fmt.Sprintf("%s: %s, n=%d", f.Name, f.Show(f.Ours), len(f.Ours))
	if len(f.Bare) > 0 {
		line += fmt.Sprintf("; bare etcd %s, ratio %.2f", f.Show(f.Bare), f.Ratio())
	}
	if len(f.Small) > 0 {
		line += fmt.Sprintf("; at a tenth of the size %s, growth %.1f", f.Show(f.Small), f.Ratio())
	}
	if f.Target != "" {
		line += "; target " + f.Target
	}
	fmt.Println(line)
	if f.Missed() {
		b.Errorf("missed: %s", line)
	}
	path := os.Getenv("BENCH_OUT")
	if path == "" {
		return
	}
	out, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	need.NoError(b, err)
	defer out.Close()
	need.NoError(b, json.NewEncoder(out).Encode(f))
}
