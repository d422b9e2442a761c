#!/bin/sh
# Prints the licence notices of all that is linked into etcd-manager. The arguments
# are GOOS/GOARCH pairs. It needs go, and fails if a module has no licence file.
set -eu
export LC_ALL=C

fail() { echo "notices.sh: $*" >&2; exit 2; }

[ $# -gt 0 ] || fail "name the platforms, like linux/amd64"
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM

for target; do
	CGO_ENABLED=0 GOOS=${target%/*} GOARCH=${target#*/} go list -C "$root" -buildvcs=false -deps \
		-f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}|{{.Dir}}|{{$.Dir}}{{end}}{{end}}' ./cmd/etcd-manager
done >"$work/packages"

# A package may have a licence of its own, anywhere between it and its module's top.
goroot=$(go env -C "$root" GOROOT)
echo "Go $(go env -C "$root" GOVERSION)|$goroot|$goroot" >"$work/folders"
awk -F'|' '{ for (dir = $3; length(dir) >= length($2); sub("/[^/]*$", "", dir)) print $1 "|" $2 "|" dir }' "$work/packages" | sort -u >>"$work/folders"

while IFS='|' read -r module top dir; do
	found=
	for file in "$dir"/[Ll][Ii][Cc][Ee][Nn][CcSs][Ee]* "$dir"/COPYING* "$dir"/NOTICE* "$dir"/PATENTS*; do
		case $file in *.go) continue ;; esac
		[ -f "$file" ] || continue
		found=1
		echo "$module: ${file#"$top"/}|$file"
	done
	# Distributions move Go's own elsewhere. The modules under golang.org/x have the same text.
	[ -n "$found" ] || [ "$dir" != "$top" ] || [ "$top" = "$goroot" ] || fail "$module has no licence file in $top"
done <"$work/folders" >"$work/files"

cat <<END
etcd-manager contains the work of others, under the licences below. The source of each Go
module is published under the path and version given, and \`go mod download\` fetches it.
Go's runtime and standard library are under the same licence as golang.org/x/sys.

The table of Kubernetes' types (internal/kube/schemas.txt) is under the Apache License,
whose text is among those below:
END
sed -n '2,/^[^#]/s/^# /    /p' "$root/internal/kube/schemas.txt"

# Each text is printed once, under all who use it.
awk -F'|' '{
	text = ""
	while ((status = getline line <$2) > 0) text = text line "\n"
	if (status < 0) { print "notices.sh: cannot read " $2 >"/dev/stderr"; exit 2 }
	close($2)
	if (!(text in users)) texts[++count] = text
	users[text] = users[text] $1 "\n"
}
END {
	rule = "================================================================================"
	for (i = 1; i <= count; i++) printf "\n%s\n%s%s\n\n%s", rule, users[texts[i]], rule, texts[i]
}' "$work/files"
