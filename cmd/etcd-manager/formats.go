package main

import (
	"cmp"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"etcd-manager/internal/kube"
)

// format is the value of --output.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
	formatYAML format = "yaml"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	switch *f = format(value); *f {
	case formatText, formatJSON, formatYAML:
		return nil
	}
	return errors.New("write json, yaml or text")
}

const narratesKey = "narrates"

// narrates marks a command that tells in prose what it does, and calls printResult. It gets
// --json, which moves the prose to standard error.
func narrates(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{narratesKey: ""}
	return cmd
}

// narration is the output of such a command under --json.
type narration struct {
	io.Writer
	results io.Writer
}

// printResult prints what a command that narrates has done, if that was asked for.
func printResult[T any](cmd *cobra.Command, result T) error {
	if n, asked := cmd.OutOrStdout().(narration); asked {
		return printJSON(n.results, result)
	}
	return nil
}

// addFormats gives -o to a command that has --json. The command itself knows only JSON.
func addFormats(cmd *cobra.Command) {
	flags := cmd.Flags()
	_, prose := cmd.Annotations[narratesKey]
	if prose = prose && flags.Lookup("json") == nil; prose {
		flags.Bool("json", false, "Print the result as JSON, and all else on standard error")
	}
	asJSON, run := flags.Lookup("json"), cmd.RunE
	if asJSON == nil {
		return
	}
	var chosen format
	flags.VarP(&chosen, "output", "o", "Print json, as --json does, or the same as yaml; text is the default")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if asJSON.Value.String() == "true" {
			if chosen = cmp.Or(chosen, formatJSON); chosen != formatJSON {
				return usageError(errors.New("--json and --output ask for different formats: give one of them"))
			}
		}
		if cmp.Or(chosen, formatText) == formatText {
			return run(cmd, args)
		}
		runInto := func(w io.Writer) error {
			if prose {
				w = narration{cmd.ErrOrStderr(), w}
			}
			cmd.SetOut(w)
			return run(cmd, args)
		}
		if err := asJSON.Value.Set("true"); err != nil {
			return err
		}
		if chosen == formatYAML {
			return throughYAML(cmd.OutOrStdout(), runInto)
		}
		return runInto(cmd.OutOrStdout())
	}
}

// throughYAML passes on as YAML the JSON that write writes, as it comes.
func throughYAML(out io.Writer, write func(io.Writer) error) error {
	r, w := io.Pipe()
	converted := make(chan error)
	go func() {
		err := kube.CopyAsYAML(out, r)
		_ = r.CloseWithError(err) // Closing a pipe cannot fail.
		converted <- err
	}()
	err := write(w)
	_ = w.Close()
	return cmp.Or(<-converted, err)
}
