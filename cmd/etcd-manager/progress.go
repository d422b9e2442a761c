package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/internal/text"
)

// progressBar redraws one line on a terminal, and else writes a line for each change.
type progressBar struct {
	w       io.Writer
	columns int // Zero unless w is a terminal.
}

func newProgressBar(w io.Writer) progressBar {
	bar := progressBar{w: w}
	if f, ok := w.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		bar.columns, _, _ = term.GetSize(int(f.Fd()))
	}
	return bar
}

func (b progressBar) show(p operator.Progress) {
	const cells = 20
	line := fmt.Sprintf("%3d%% %s", p.Percent, text.Clean(p.Message))
	if b.columns <= 0 {
		fmt.Fprintln(b.w, strings.TrimRight(line, " "))
		return
	}
	line = fmt.Sprintf("[%-*s] %s", cells, strings.Repeat("#", min(max(p.Percent, 0), 100)*cells/100), line)
	b.clear()
	fmt.Fprintf(b.w, "%.*s", b.columns-1, line)
}

func (b progressBar) clear() {
	if b.columns > 0 {
		fmt.Fprint(b.w, "\r\x1b[K")
	}
}
