//go:build ignore

// This program writes schemas.txt from the source of Kubernetes' API types. It
// downloads the modules and reads them, and compiles none.
package main

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// releases are the versions of k8s.io/api, newest first. The older ones add the
// kinds and fields that have been removed since, which old backups still hold.
var releases = []string{"v0.37.4", "v0.34.3", "v0.31.14", "v0.28.0", "v0.24.17"}

// scalars are the types that the decoder knows without a schema.
var scalars = map[string]string{
	"string": "string", "bool": "bool", "int32": "int", "int64": "int", "byte": "byte",
	"meta/v1.Time": "time", "meta/v1.MicroTime": "microtime", "meta/v1.Duration": "duration", "meta/v1.FieldsV1": "json",
	"pkg/runtime.RawExtension": "json", "api/resource.Quantity": "quantity", "util/intstr.IntOrString": "intstr", "pkg/types.UID": "string", "pkg/types.NodeName": "string",
}

// declaration is a named type, with what the names in its file mean.
type declaration struct {
	expr    ast.Expr
	pkg     string
	imports map[string]string
}

type message struct {
	apiVersion string
	fields     map[int]string
}

// release gathers the messages of one version.
type release struct {
	types    map[string]declaration
	groups   map[string]string
	messages map[string]message
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func download(module string) string {
	command := exec.Command("go", "mod", "download", "-json", module)
	command.Dir = os.TempDir()
	out, failure := command.Output()
	var answer struct{ Dir string }
	if err := json.Unmarshal(out, &answer); err != nil || failure != nil {
		log.Fatalf("downloading %s: %v\n%s", module, failure, out)
	}
	return answer.Dir
}

// short keeps the last two elements of a package's path, as in core/v1.
func short(pkg string) string { return path.Base(path.Dir(pkg)) + "/" + path.Base(pkg) }

func (r release) read(name string) {
	file := must(parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution))
	pkg, imports := short(filepath.Dir(name)), map[string]string{}
	for _, spec := range file.Imports {
		imported := must(strconv.Unquote(spec.Path.Value))
		if spec.Name != nil {
			imports[spec.Name.Name] = short(imported)
		} else {
			imports[path.Base(imported)] = short(imported)
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			return false
		case *ast.TypeSpec:
			r.types[pkg+"."+node.Name.Name] = declaration{node.Type, pkg, imports}
		case *ast.ValueSpec:
			if node.Names[0].Name == "GroupName" {
				r.groups[pkg] = must(strconv.Unquote(node.Values[0].(*ast.BasicLit).Value))
			}
		}
		return true
	})
}

// spell writes a type as the table has it, and adds the messages that it needs.
func (r release) spell(expr ast.Expr, in declaration) string {
	var name string
	switch expr := expr.(type) {
	case *ast.StarExpr:
		return "*" + r.spell(expr.X, in)
	case *ast.ArrayType:
		return strings.Replace("[]"+r.spell(expr.Elt, in), "[]byte", "bytes", 1)
	case *ast.MapType:
		return "{}" + r.spell(expr.Value, in)
	case *ast.SelectorExpr:
		name = in.imports[expr.X.(*ast.Ident).Name] + "." + expr.Sel.Name
	case *ast.Ident:
		if name = expr.Name; ast.IsExported(name) {
			name = in.pkg + "." + name
		}
	}
	if scalar, found := scalars[name]; found {
		return scalar
	}
	declared, found := r.types[name]
	if !found {
		log.Fatalf("%s uses the type %q, which the decoder does not know", in.pkg, name)
	}
	if _, isStruct := declared.expr.(*ast.StructType); !isStruct {
		return r.spell(declared.expr, declared)
	}
	r.add(name)
	return name
}

func tags(field *ast.Field) (jsonTag, protobufTag []string) {
	var tag reflect.StructTag
	if field.Tag != nil {
		tag = reflect.StructTag(must(strconv.Unquote(field.Tag.Value)))
	}
	return strings.Split(tag.Get("json"), ","), strings.Split(tag.Get("protobuf"), ",")
}

func embeds(field *ast.Field, name string) bool {
	return strings.HasSuffix("."+types.ExprString(field.Type), "."+name)
}

func (r release) add(name string) {
	if _, done := r.messages[name]; done {
		return
	}
	declared, m := r.types[name], message{fields: map[int]string{}}
	r.messages[name] = m
	for _, field := range declared.expr.(*ast.StructType).Fields.List {
		jsonTag, protobufTag := tags(field)
		if embeds(field, "TypeMeta") || jsonTag[0] == "-" {
			continue
		}
		if len(protobufTag) < 2 {
			log.Fatalf("%s: the field %s has no number", name, jsonTag[0])
		}
		switch {
		case jsonTag[0] != "":
		case len(field.Names) == 0:
			jsonTag[0] = "."
		default:
			jsonTag[0] = field.Names[0].Name
		}
		line := jsonTag[0] + " " + r.spell(field.Type, declared)
		if slices.Contains(jsonTag, "omitzero") {
			line += " omitzero"
		} else if !slices.Contains(jsonTag, "omitempty") && jsonTag[0] != "." {
			line += " always"
		}
		m.fields[must(strconv.Atoi(protobufTag[1]))] = line
	}
}

func load(version string) map[string]message {
	r := release{map[string]declaration{}, map[string]string{}, map[string]message{}}
	files := must(filepath.Glob(download("k8s.io/api@"+version) + "/*/v*/*.go"))
	files = append(files, must(filepath.Glob(download("k8s.io/apimachinery@"+version)+"/pkg/apis/meta/v1/*.go"))...)
	for _, file := range files {
		if base := filepath.Base(file); !strings.Contains(base, "generated") && !strings.HasSuffix(base, "_test.go") {
			r.read(file)
		}
	}
	for name, declared := range r.types {
		fields, isStruct := declared.expr.(*ast.StructType)
		has := func(embedded string) bool {
			return slices.ContainsFunc(fields.Fields.List, func(f *ast.Field) bool { return embeds(f, embedded) })
		}
		// These groups only answer questions, and store nothing.
		stored := !slices.Contains([]string{"authentication", "authorization", "imagepolicy", "apidiscovery", "meta"}, path.Dir(declared.pkg))
		if isStruct && stored && has("TypeMeta") && has("ObjectMeta") {
			r.add(name)
			r.messages[name] = message{path.Join(r.groups[declared.pkg], path.Base(declared.pkg)), r.messages[name].fields}
		}
	}
	return r.messages
}

func main() {
	all := map[string]message{}
	for _, version := range releases {
		for name, older := range load(version) {
			newer, found := all[name]
			if !found {
				all[name] = older
				continue
			}
			for number, line := range older.fields {
				words := strings.Fields(line)
				renumbered := slices.ContainsFunc(slices.Collect(maps.Values(newer.fields)), func(l string) bool { return strings.HasPrefix(l, words[0]+" ") })
				if _, found := newer.fields[number]; !found && !renumbered {
					// A removed field is shown only where it was set.
					newer.fields[number] = words[0] + " " + words[1] + " omitzero"
				}
			}
		}
	}
	var out strings.Builder
	fmt.Fprintf(&out, "# Code generated by generate.go; DO NOT EDIT. schema.go describes the format.\n"+
		"# Derived from k8s.io/api and k8s.io/apimachinery %s.\n"+
		"# Copyright The Kubernetes Authors. Licensed under the Apache License, Version 2.0:\n"+
		"# https://www.apache.org/licenses/LICENSE-2.0\n", strings.Join(releases, ", "))
	fmt.Fprintf(&out, "release 1.%s\n", strings.Split(releases[0], ".")[1])
	for _, name := range slices.Sorted(maps.Keys(all)) {
		fmt.Fprintln(&out, strings.TrimSpace(name+" "+all[name].apiVersion))
		for _, number := range slices.Sorted(maps.Keys(all[name].fields)) {
			fmt.Fprintf(&out, " %d %s\n", number, all[name].fields[number])
		}
	}
	if err := os.WriteFile("schemas.txt", []byte(out.String()), 0o644); err != nil {
		log.Fatal(err)
	}
}
