package kube

import (
	_ "embed"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
)

//go:generate go run generate.go

// schemaTable describes the protobuf messages of the built-in kinds. It stands in for
// k8s.io/api, whose types would add a third to the binary.
//
// A message is a line with its name and, for a kind, its apiVersion. Each field
// follows on an indented line: its number, its name in JSON ("." if its own fields
// are inlined), its type, and "always" or "omitzero" unless JSON omits it when empty.
// A type is a message or a scalar, after * for a pointer, [] for a list or {} for a map.
//
//go:embed schemas.txt
var schemaTable string

// schemas is parsed on first use, so a daemon that decodes nothing pays nothing.
var schemas = sync.OnceValue(parseSchemas)

type schemaSet struct {
	// release is the newest Kubernetes that the table describes.
	release  string
	messages map[string][]field
	// kinds has the message of each "apiVersion kind".
	kinds map[string]string
}

type field struct {
	number           protowire.Number
	name, typ        string
	always, omitZero bool
}

const inlined = "."

func parseSchemas() *schemaSet {
	s := &schemaSet{messages: map[string][]field{}, kinds: map[string]string{}}
	var message string
	for line := range strings.Lines(schemaTable) {
		words := strings.Fields(line)
		switch number, err := strconv.Atoi(words[0]); {
		case words[0] == "#":
		case words[0] == "release":
			s.release = words[1]
		case err == nil:
			option := words[len(words)-1]
			s.messages[message] = append(s.messages[message], field{protowire.Number(number), words[1], words[2], option == "always", option == "omitzero"})
		default:
			message = words[0]
			if _, kind, _ := strings.Cut(message, "."); len(words) > 1 {
				s.kinds[words[1]+" "+kind] = message
			}
		}
	}
	return s
}
