// Package figures is what the benchmarks measure, as "make bench" leaves it in JSON lines.
package figures

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
)

// Samples are measurements of one quantity.
type Samples []float64

// Figure is one measured quantity. It has at most one of Bare and Small.
type Figure struct {
	Name string  `json:"name"`
	Unit string  `json:"unit"`
	Ours Samples `json:"ours"`
	// Bare is the same job, done by hand on bare etcd.
	Bare Samples `json:"bare,omitempty"`
	// Small is a tenth of the job.
	Small  Samples `json:"small,omitempty"`
	Target string  `json:"target"`
	Met    bool    `json:"met"`
}

// Read decodes JSON lines.
func Read(r io.Reader) (all []Figure, err error) {
	for decoder := json.NewDecoder(r); ; {
		var f Figure
		if err := decoder.Decode(&f); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading figure %d: %w", len(all)+1, err)
		}
		all = append(all, f)
	}
}

// Median needs at least one sample.
func (s Samples) Median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Ratio compares our median with that of the Bare or the Small samples.
func (f Figure) Ratio() float64 { return f.Ours.Median() / slices.Concat(f.Bare, f.Small).Median() }

// Missed reports whether there is a target that was not met.
func (f Figure) Missed() bool { return f.Target != "" && !f.Met }

// Show gives the median and the spread of some of the figure's samples.
func (f Figure) Show(s Samples) string {
	scale, unit := 1.0, f.Unit
	if unit == "s" && max(f.Ours.Median(), s.Median()) < 1 {
		scale, unit = 1000, "ms"
	}
	text := number(scale*s.Median()) + " " + unit
	if len(s) > 1 {
		text += fmt.Sprintf(" (%s to %s)", number(scale*slices.Min(s)), number(scale*slices.Max(s)))
	}
	return text
}

// number drops the decimals that are only noise.
func number(x float64) string {
	decimals := 2
	if x >= 20 || x == math.Trunc(x) {
		decimals = 0
	} else if x >= 2 {
		decimals = 1
	}
	return strconv.FormatFloat(x, 'f', decimals, 64)
}
