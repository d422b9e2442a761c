#!/bin/sh
# Runs every fuzz target of the module, one at a time, for FUZZ_TIME each.
# Arguments narrow it to some packages. Go keeps an input that fails in the
# package's testdata/fuzz, where it is a seed from then on: commit it with the fix.
set -eu
cd "$(dirname "$0")/.."
export CGO_ENABLED=0 AWS_EC2_METADATA_DISABLED=true
[ $# -gt 0 ] || set -- ./...

dirs=$(go list -f '{{.Dir}}' "$@")
failed=
IFS='
'
for dir in $dirs; do
	package=.${dir#"$PWD"}
	for target in $(cat "$dir"/*_test.go 2>/dev/null | sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p'); do
		echo "== $package $target"
		# By default, shrinking one new input may take a minute, and so the whole run.
		go test "$package" -run '^$' -fuzz "^$target\$" -fuzztime "${FUZZ_TIME:-30s}" -fuzzminimizetime 50x || failed="$failed $package:$target"
	done
done
if [ -n "$failed" ]; then
	echo "failed:$failed" >&2
	exit 1
fi
