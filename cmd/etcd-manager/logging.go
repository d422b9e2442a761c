package main

import (
	"flag"
	"io"
	"log/slog"
	"strconv"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
)

// bindLogFlags adds klog's flags to a set. They are accepted, and kept out of the help.
func bindLogFlags(set *pflag.FlagSet) {
	klogFlags().VisitAll(func(f *flag.Flag) {
		converted := pflag.PFlagFromGoFlag(f)
		converted.Shorthand, converted.Hidden = "", true
		set.AddFlag(converted)
	})
}

// setUpLogging sets the verbosity and, if asked, sends the log to w as JSON lines.
// Call it before anything logs.
func setUpLogging(w io.Writer, asJSON bool, verbosity int) error {
	if asJSON {
		handler := slog.NewJSONHandler(w, &slog.HandlerOptions{Level: slog.Level(-verbosity), ReplaceAttr: plainLevel})
		klog.SetSlogLogger(slog.New(handler))
	}
	return klogFlags().Set("v", strconv.Itoa(verbosity))
}

// plainLevel names klog's V levels DEBUG, where slog would write "DEBUG+2", and
// keeps the level that etcd gave a line from repeating the key.
func plainLevel(_ []string, a slog.Attr) slog.Attr {
	if a.Key != slog.LevelKey {
		return a
	}
	if level, ours := a.Value.Any().(slog.Level); !ours {
		a.Key = "sourceLevel"
	} else if level < slog.LevelInfo {
		a.Value = slog.StringValue(slog.LevelDebug.String())
	}
	return a
}

func klogFlags() *flag.FlagSet {
	set := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(set)
	return set
}
