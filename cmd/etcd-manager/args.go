package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"etcd-manager/internal/text"
)

// normalize rewrites a command line into cobra's spelling: the command first,
// then flags as --name=value. Flags alone mean "run".
func normalize(root *cobra.Command, args []string) ([]string, error) {
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		return args, nil
	}
	cmd, path, rest := root, []string{}, []string{}
	for ; len(args) > 0; args = args[1:] {
		switch arg := args[0]; {
		case arg == "--":
			return slices.Concat(path, rest, args), nil
		case len(arg) > 1 && arg[0] == '-':
			flag, used, err := normalizeFlag(cmd, args)
			if err != nil {
				return nil, err
			}
			rest, args = append(rest, flag), args[used-1:]
		case cmd.HasSubCommands():
			child, err := findCommand(cmd, arg)
			if err != nil {
				return nil, err
			}
			cmd, path = child, append(path, arg)
		default:
			rest = append(rest, arg)
		}
	}
	if cmd == root && len(rest) > 0 && !slices.Equal(rest, []string{"--version"}) && !slices.Equal(rest, []string{"--help"}) {
		path = []string{"run"}
	}
	return append(path, rest...), nil
}

// normalizeFlag spells the flag at the head of args, and says how many it used.
func normalizeFlag(cmd *cobra.Command, args []string) (spelled string, used int, err error) {
	name, value, hasValue := strings.Cut(strings.TrimPrefix(args[0][1:], "-"), "=")
	flag := lookupFlag(cmd, name)
	switch {
	case name == "h" || name == "help":
		return "--help", 1, nil
	case name == "version" && !cmd.HasParent():
		return "--version", 1, nil
	case (name == "ojson" || name == "oyaml") && lookupFlag(cmd, "o") != nil: // As kubectl takes it.
		return "--output=" + name[1:], 1, nil
	case flag == nil:
		return "", 0, unknownFlag(cmd, name)
	case hasValue:
		return "--" + flag.Name + "=" + value, 1, nil
	case flag.NoOptDefVal != "" && (len(args) == 1 || args[1] != "true" && args[1] != "false"):
		return "--" + flag.Name, 1, nil
	case len(args) == 1 || strings.HasPrefix(args[1], "--"):
		return "", 0, fmt.Errorf("--%s needs a value: write --%[1]s=VALUE", flag.Name)
	}
	return "--" + flag.Name + "=" + args[1], 2, nil
}

// flagsOf lists the flags that may stand after cmd: its own, and those of any
// command that may still follow.
func flagsOf(cmd *cobra.Command) (flags []*pflag.Flag) {
	add := func(f *pflag.Flag) { flags = append(flags, f) }
	cmd.LocalFlags().VisitAll(add)
	cmd.InheritedFlags().VisitAll(add)
	for _, child := range cmd.Commands() {
		flags = append(flags, flagsOf(child)...)
	}
	return flags
}

// lookupFlag takes "_" for "-", as Kubernetes' programs do.
func lookupFlag(cmd *cobra.Command, name string) *pflag.Flag {
	dashed := func(s string) string { return strings.ReplaceAll(s, "_", "-") }
	for _, f := range flagsOf(cmd) {
		if name != "" && (dashed(f.Name) == dashed(name) || f.Shorthand == name) {
			return f
		}
	}
	return nil
}

func unknownFlag(cmd *cobra.Command, name string) error {
	var names []string
	for _, f := range flagsOf(cmd) {
		names = append(names, f.Name)
	}
	if near := text.Nearest(name, names); near != "" {
		return fmt.Errorf("unknown flag --%.64s: did you mean --%s?", name, near)
	}
	path := cmd.CommandPath()
	if !cmd.HasParent() {
		path += " run"
	}
	return fmt.Errorf("unknown flag --%.64s: `%s --help` lists the flags", name, path)
}

func explainFlagError(cmd *cobra.Command, err error) error {
	if missing, ok := errors.AsType[*pflag.NotExistError](err); ok {
		return usageError(unknownFlag(cmd, missing.GetSpecifiedName()))
	}
	return usageError(fmt.Errorf("%w: see `%s --help`", err, cmd.CommandPath()))
}

func findCommand(parent *cobra.Command, name string) (*cobra.Command, error) {
	for _, child := range parent.Commands() {
		if child.Name() == name || child.HasAlias(name) {
			return child, nil
		}
	}
	return nil, unknownCommand(parent, name)
}
