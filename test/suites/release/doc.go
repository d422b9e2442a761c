// Package release tests that what the release stored still opens, and that a cluster
// rolls forward from it.
package release
