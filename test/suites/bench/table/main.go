// Command table turns the JSON lines that "make bench" leaves into Markdown, in the
// form of docs/internals/benchmarks.md. It then fails if a target was missed.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"etcd-manager/test/suites/bench/figures"
)

func main() {
	all, err := figures.Read(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	var compared, scaled, alone, missed []string
	for _, f := range all {
		if f.Missed() {
			missed = append(missed, f.Name)
		}
		ours := f.Show(f.Ours)
		switch {
		case len(f.Bare) > 0:
			compared = append(compared, row(f, ours, f.Show(f.Bare), fmt.Sprintf("%.2f", f.Ratio())))
		case len(f.Small) > 0:
			scaled = append(scaled, row(f, f.Show(f.Small), ours, fmt.Sprintf("%.1f", f.Ratio())))
		default:
			alone = append(alone, row(f, ours))
		}
	}
	table(compared, "Ours", "Bare", "Ratio")
	table(scaled, "Usual size", "Ten times that", "Growth")
	table(alone, "Figure")
	if len(missed) > 0 {
		log.Fatalf("these missed their targets:\n%s", strings.Join(missed, "\n"))
	}
}

func row(f figures.Figure, cells ...string) string {
	target := f.Target
	if target != "" {
		target = strings.ToUpper(target[:1]) + target[1:]
	}
	if f.Missed() {
		target += ": **missed**"
	}
	return fmt.Sprintf("| %s | %s | %d | %s |", f.Name, strings.Join(cells, " | "), len(f.Ours), target)
}

func table(rows []string, columns ...string) {
	if len(rows) > 0 {
		fmt.Printf("| | %s | Samples | Target |\n|%s\n%s\n\n", strings.Join(columns, " | "), strings.Repeat("---|", len(columns)+3), strings.Join(rows, "\n"))
	}
}
