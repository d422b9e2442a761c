// Package logging sets klog up for a process.
package logging

import (
	"flag"
	"io"
	"log/slog"
	"strconv"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
)

// Bind adds klog's flags to a set. They are accepted, and kept out of the help.
func Bind(set *pflag.FlagSet) {
	klogFlags().VisitAll(func(f *flag.Flag) {
		converted := pflag.PFlagFromGoFlag(f)
		converted.Shorthand, converted.Hidden = "", true
		set.AddFlag(converted)
	})
}

// Setup sets the verbosity and, if asked, sends the log to w as JSON lines.
// Call it before anything logs.
func Setup(w io.Writer, asJSON bool, verbosity int) error {
	if asJSON {
		handler := slog.NewJSONHandler(w, &slog.HandlerOptions{Level: slog.Level(-verbosity), ReplaceAttr: plainLevel})
		klog.SetSlogLogger(slog.New(handler))
	}
	return klogFlags().Set("v", strconv.Itoa(verbosity))
}

// plainLevel names klog's V levels DEBUG, where slog would write "DEBUG+2".
func plainLevel(_ []string, a slog.Attr) slog.Attr {
	if level, ok := a.Value.Any().(slog.Level); ok && a.Key == slog.LevelKey && level < slog.LevelInfo {
		return slog.String(a.Key, slog.LevelDebug.String())
	}
	return a
}

func klogFlags() *flag.FlagSet {
	set := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(set)
	return set
}
