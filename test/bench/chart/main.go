// Command chart draws the figures that have a counterpart in bare etcd. It reads
// the JSON lines that "make bench" leaves, and writes an SVG.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"log"
	"os"
	"slices"
)

type figure struct {
	Name, Unit string
	Ours, Bare []float64
}

const (
	width, left, barSpace = 760, 110, 520
	top, rowHeight        = 12, 70
)

func main() {
	var figures []figure
	for decoder := json.NewDecoder(os.Stdin); ; {
		var f figure
		if err := decoder.Decode(&f); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			log.Fatal(err)
		}
		if len(f.Bare) > 0 {
			figures = append(figures, f)
		}
	}
	fmt.Printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", width, 2*top+rowHeight*len(figures))
	fmt.Println(`<rect width="100%" height="100%" fill="white"/>`)
	for i, f := range figures {
		y, scale := top+i*rowHeight, barSpace/max(slices.Max(f.Ours), slices.Max(f.Bare))
		fmt.Printf(`<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y+14, html.EscapeString(f.Name))
		bar(y+22, "etcd-manager", "#4c8bd0", f.Ours, f.Unit, scale)
		bar(y+41, "bare etcd", "#b4b9c0", f.Bare, f.Unit, scale)
	}
	fmt.Println("</svg>")
}

// bar draws the median, with a line from the least sample to the greatest.
func bar(y int, label, colour string, samples []float64, unit string, scale float64) {
	slices.Sort(samples)
	median := (samples[(len(samples)-1)/2] + samples[len(samples)/2]) / 2
	least, greatest := left+samples[0]*scale, left+samples[len(samples)-1]*scale
	fmt.Printf(`<text x="12" y="%d">%s</text><rect x="%d" y="%d" width="%.0f" height="15" fill="%s"/>`, y+12, label, left, y, median*scale, colour)
	fmt.Printf(`<path d="M%.0f %dH%.0f" stroke="black"/>`, least, y+8, greatest)
	fmt.Printf(`<text x="%.0f" y="%d">%.4g %s</text>`+"\n", greatest+8, y+12, float64(int(median*100+0.5))/100, html.EscapeString(unit))
}
