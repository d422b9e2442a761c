// Package operator tests the commands as a person uses them: on a node, at a terminal,
// and by pasting what they recommend.
package operator
