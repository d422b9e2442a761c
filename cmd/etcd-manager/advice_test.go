package main

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// filledIn stands for what the program puts into a text.
const filledIn = "§"

func TestEveryAdvisedCommandCanBePasted(t *testing.T) {
	quoted, verb := regexp.MustCompile("`etcd-manager ([a-z][^`]*)`"), regexp.MustCompile(`%[.\d\[\]]*[a-z]`)
	found, files := 0, token.NewFileSet()
	need.NoError(t, filepath.WalkDir(rig.Root(), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasPrefix(path, filepath.Join(rig.Root(), "test")) {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		ast.Inspect(file, func(n ast.Node) bool {
			message := spell(n)
			for _, match := range quoted.FindAllStringSubmatch(verb.ReplaceAllString(message, filledIn), -1) {
				found++
				if err := pasteable(match[1]); err != nil {
					t.Errorf("%s: %s: %v", files.Position(n.Pos()), match[0], err)
				}
			}
			return !quoted.MatchString(message)
		})
		return nil
	}))
	if found < 80 {
		t.Errorf("found only %d commands", found)
	}
	for _, wrong := range []string{"configure-cluster --etcd-version", "configure-cluster", "replace-member", "replace-member NAME", "status --wach", "help stats", "get §§ x"} {
		if pasteable(wrong) == nil {
			t.Errorf("%s passes", wrong)
		}
	}
}

// spell gives the text of a string, or of a sum of strings.
func spell(n ast.Node) string {
	switch n := n.(type) {
	case *ast.BasicLit:
		s, _ := strconv.Unquote(n.Value) // A number is no text.
		return s
	case *ast.BinaryExpr:
		return spell(n.X) + spell(n.Y)
	}
	return filledIn
}

// pasteable checks a command line. What is filled in may be a value, or further flags.
func pasteable(line string) error {
	var words []string
	for _, word := range strings.Fields(line) {
		if word == strings.ToUpper(word) && word != strings.ToLower(word) {
			return errors.New(word + " is a placeholder")
		}
		if bare := strings.TrimRight(word, filledIn); bare != "" {
			word = bare
		}
		words = append(words, word)
	}
	if last := len(words) - 1; words[last] == filledIn && accepts(words[:last]) == nil {
		return nil
	}
	return accepts(words)
}

func accepts(words []string) error {
	root := newRootCommand(&globals{})
	finishCommands(root)
	if words[0] == "help" {
		words = append(slices.Clone(words[1:]), "--help")
	}
	words, err := normalize(root, words)
	if err != nil || slices.Contains(words, "--help") {
		return err
	}
	cmd, rest, err := root.Find(words)
	switch {
	case err != nil:
		return err
	case cmd.Name() == "configure-cluster" && len(rest) == 0:
		return errors.New("it changes nothing")
	}
	return cmd.ValidateArgs(slices.DeleteFunc(rest, func(word string) bool { return strings.HasPrefix(word, "--") }))
}
