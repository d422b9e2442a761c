// Command chart draws the figures that have a counterpart in bare etcd. It reads
// the JSON lines that "make bench" leaves, and writes an SVG.
package main

import (
	"fmt"
	"html"
	"log"
	"os"
	"slices"

	"etcd-manager/test/suites/bench/figures"
)

const (
	width, margin, barSpace = 760, 12, 540
	top, rowHeight          = 36, 52
	ours, bare              = "#4c8bd0", "#b4b9c0"
)

func main() {
	all, err := figures.Read(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	all = slices.DeleteFunc(all, func(f figures.Figure) bool { return len(f.Bare) == 0 })
	fmt.Printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n", width, top+rowHeight*len(all)+margin)
	fmt.Println(`<rect width="100%" height="100%" fill="white"/>`)
	key(margin, ours, "etcd-manager")
	key(130, bare, "bare etcd, by hand")
	fmt.Println(`<text x="290" y="22">A bar is the median, and a line the spread. Each row has its own scale.</text>`)
	for i, f := range all {
		y := top + i*rowHeight
		fmt.Printf(`<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", margin, y+14, html.EscapeString(f.Name))
		bar(y+20, ours, f, f.Ours)
		bar(y+34, bare, f, f.Bare)
	}
	fmt.Println("</svg>")
}

func key(x int, colour, label string) {
	fmt.Printf(`<rect x="%d" y="12" width="12" height="12" fill="%s"/><text x="%d" y="22">%s</text>`+"\n", x, colour, x+18, label)
}

// bar draws the median, with a line from the least sample to the greatest.
func bar(y int, colour string, f figures.Figure, s figures.Samples) {
	scale := barSpace / max(slices.Max(f.Ours), slices.Max(f.Bare))
	least, greatest := margin+slices.Min(s)*scale, margin+slices.Max(s)*scale
	fmt.Printf(`<rect x="%d" y="%d" width="%.0f" height="12" fill="%s"/>`, margin, y, s.Median()*scale, colour)
	fmt.Printf(`<path d="M%.0f %dH%.0f" stroke="black"/>`, least, y+6, greatest)
	fmt.Printf(`<text x="%.0f" y="%d">%s</text>`+"\n", greatest+8, y+10, html.EscapeString(f.Show(s)))
}
