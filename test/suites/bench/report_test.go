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

// level is a time in seconds that must be level with bare etcd's. Limit bounds each sample besides.
func level(name string, ours, hand []float64, limit float64) figure {
	met := median(ours) <= max(1.5*median(hand), median(hand)+0.25) && slices.Max(ours) <= limit
	return figure{Name: name, Unit: "s", Ours: ours, Bare: hand, Target: fmt.Sprintf("at most 1.5 times, or 0.25 s more; within %g s", limit), Met: met}
}

func noSlower(name string, ours, hand []float64) figure {
	return figure{Name: name, Unit: "s", Ours: ours, Bare: hand, Target: "no slower", Met: median(ours) <= median(hand)}
}

// record prints a figure, and appends it to the file that BENCH_OUT names. The command table
// fails on a missed target: failing here would bury the figures under the log of every process.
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
	if f.Missed() {
		line += ": missed"
	}
	fmt.Println(line)
	path := os.Getenv("BENCH_OUT")
	if path == "" {
		return
	}
	out, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	need.NoError(b, err)
	defer out.Close()
	need.NoError(b, json.NewEncoder(out).Encode(f))
}
