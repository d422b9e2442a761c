#!/bin/sh
# Builds a release into dist/: a static binary for each target, a .deb and an .rpm
# for each Linux one, the licence notices, and SHA256SUMS. It needs go, dpkg-deb and rpmbuild.
#
#   VERSION      what `etcd-manager version` prints; from git if not set
#   TARGETS      GOOS/GOARCH pairs, separated by spaces
#   BINARY       a binary to package instead of building one; needs a single target
#   DIST         the output directory
#   COMPRESSION  the packages' gzip level, 0 to 9
set -eu
umask 022

fail() { echo "dist.sh: $*" >&2; exit 2; }

root=$(cd "$(dirname "$0")/.." && pwd)
VERSION=${VERSION:-$(git -C "$root" describe --tags --always --dirty 2>/dev/null || echo devel)}
TARGETS=${TARGETS:-darwin/arm64 darwin/amd64 linux/arm64 linux/amd64}
BINARY=${BINARY:-}
DIST=${DIST:-$root/dist}
COMPRESSION=${COMPRESSION:-9}

case $VERSION in *[!A-Za-z0-9.+-]*) fail "VERSION may hold only letters, digits, '.', '+' and '-', like v1.2.3" ;; esac
case $COMPRESSION in [0-9]) ;; *) fail "COMPRESSION is a gzip level: choose 0 to 9" ;; esac
count=0
for target in $TARGETS; do
	count=$((count + 1))
	case $target in
	linux/amd64 | linux/arm64)
		command -v dpkg-deb >/dev/null && command -v rpmbuild >/dev/null || fail "install dpkg-deb and rpmbuild (Debian: dpkg and rpm)" ;;
	darwin/amd64 | darwin/arm64) ;;
	*) fail "unknown target $target: TARGETS takes linux or darwin, with /amd64 or /arm64" ;;
	esac
done
if [ -n "$BINARY" ]; then
	[ "$count" = 1 ] || fail "BINARY is for one platform: name it in TARGETS, like linux/amd64"
	[ -f "$BINARY" ] || fail "BINARY $BINARY is not a file"
fi

# Both package formats sort 1.2.3~rc1 before 1.2.3, and 1.2.3+4.gabc after it.
case $VERSION in
v[0-9]* | [0-9]*.*) number=$(echo "${VERSION#v}" | sed -E 's/-([0-9]+-g[0-9a-f]+|dirty$)/+\1/; s/^([^+-]*)-/\1~/; s/-/./g') ;;
*) number=0.0.0+$(echo "$VERSION" | tr - .) ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
out=$work/out
mkdir "$out"

build() { # GOOS GOARCH OUTPUT
	if [ -n "$BINARY" ]; then
		install -m 755 "$BINARY" "$3"
	else
		CGO_ENABLED=0 GOOS=$1 GOARCH=$2 go build -C "$root" -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$3" ./cmd/etcd-manager
	fi
}

# native runs the program, which a cross-built binary cannot do here.
native() {
	binary=$out/etcd-manager-$(go env GOHOSTOS)-$(go env GOHOSTARCH)
	if [ -x "$binary" ]; then "$binary" "$@"; else CGO_ENABLED=0 go run -C "$root" ./cmd/etcd-manager "$@"; fi
}

# stage lays out the files that both packages hold.
stage() { # GOARCH DIRECTORY
	usr=$2/usr
	mkdir -p "$2/etc/etcd-manager" "$usr/bin" "$usr/lib/systemd/system" "$usr/share/etcd-manager" "$usr/share/doc/etcd-manager" "$usr/share/man/man1" \
		"$usr/share/bash-completion/completions" "$usr/share/zsh/site-functions" "$usr/share/fish/vendor_completions.d"
	ln "$out/etcd-manager-linux-$1" "$usr/bin/etcd-manager"
	ln -s etcd-manager "$usr/bin/etcd-manager-ctl"
	cp "$root/deploy/systemd/etcd-manager.service" "$usr/lib/systemd/system/"
	cp -R "$root/deploy/examples" "$root/deploy/pods" "$usr/share/etcd-manager/"
	cp "$root/deploy/monitoring/alerts.yaml" "$root/deploy/monitoring/dashboard.json" "$usr/share/etcd-manager/"
	cp "$out/etcd-manager-NOTICES" "$usr/share/doc/etcd-manager/NOTICES"
	native man >"$usr/share/man/man1/etcd-manager.1"
	gzip -9n "$usr/share/man/man1/etcd-manager.1"
	native completion bash >"$usr/share/bash-completion/completions/etcd-manager"
	native completion zsh >"$usr/share/zsh/site-functions/_etcd-manager"
	native completion fish >"$usr/share/fish/vendor_completions.d/etcd-manager.fish"
	chmod -R u=rwX,go=rX "$2"
}

rpm_package() { # GOARCH DIRECTORY
	case $1 in amd64) cpu=x86_64 ;; arm64) cpu=aarch64 ;; esac
	rpmbuild --quiet -bb --target "$cpu-linux" --define "_topdir $work/rpm" --define "_dbpath $work/rpm/db" --define "_rpmdir $out" \
		--define "_rpmfilename etcd-manager-$number-1.$cpu.rpm" --define "_binary_payload w$COMPRESSION.gzdio" \
		--define "number $number" --define "stage $2" "$root/deploy/packaging/etcd-manager.spec"
}

deb_package() { # GOARCH DIRECTORY
	size=$(du -sk "$2" | cut -f1)
	# Debian's zsh looks elsewhere than the others'.
	mv "$2/usr/share/zsh/site-functions" "$2/usr/share/zsh/vendor-completions"
	# Slim systems drop all of /usr/share/doc but the files of this name.
	mv "$2/usr/share/doc/etcd-manager/NOTICES" "$2/usr/share/doc/etcd-manager/copyright"
	ln -s copyright "$2/usr/share/doc/etcd-manager/NOTICES"
	mkdir "$2/DEBIAN"
	sed "s/@VERSION@/$number/; s/@ARCH@/$1/; s/@SIZE@/$size/" "$root/deploy/packaging/control" >"$2/DEBIAN/control"
	install -m 755 "$root/deploy/packaging/postinst" "$root/deploy/packaging/prerm" "$root/deploy/packaging/postrm" "$2/DEBIAN/"
	dpkg-deb --root-owner-group -Zgzip "-z$COMPRESSION" --build "$2" "$out/etcd-manager_${number}_$1.deb" >/dev/null
}

for target in $TARGETS; do
	echo "Building $VERSION for $target"
	build "${target%/*}" "${target#*/}" "$out/etcd-manager-${target%/*}-${target#*/}"
done
# shellcheck disable=SC2086 # One argument for each target.
"$root/deploy/notices.sh" $TARGETS >"$out/etcd-manager-NOTICES"
for target in $TARGETS; do
	[ "${target%/*}" = linux ] || continue
	arch=${target#*/}
	stage "$arch" "$work/$arch"
	rpm_package "$arch" "$work/$arch"
	deb_package "$arch" "$work/$arch"
done

sha256=sha256sum
command -v sha256sum >/dev/null || sha256="shasum -a 256"
(cd "$out" && $sha256 etcd-manager* >SHA256SUMS)
mkdir -p "$DIST"
mv "$out"/* "$DIST/"
cat "$DIST/SHA256SUMS"
