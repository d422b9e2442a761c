#!/bin/sh
# Builds the container image. The binary is built outside, so nothing is pulled.
#
#   VERSION  what `etcd-manager version` prints; from git if not set
#   IMAGE    the image's name; etcd-manager:VERSION if not set
#   ARCH     amd64 or arm64; this machine's if not set
#   BINARY   a static Linux binary to use instead of building one
#   BASE     an image to build on, such as busybox; none if not set
#   BUILDER  buildah, podman or docker; the first that is installed if not set
set -eu
umask 022

fail() { echo "image.sh: $*" >&2; exit 2; }

root=$(cd "$(dirname "$0")/.." && pwd)
VERSION=${VERSION:-$(git -C "$root" describe --tags --always --dirty 2>/dev/null || echo devel)}
IMAGE=${IMAGE:-etcd-manager:$(echo "$VERSION" | tr + _)}
ARCH=${ARCH:-$(go env GOHOSTARCH)}
BINARY=${BINARY:-}
BUILDER=${BUILDER:-$(command -v buildah || command -v podman || command -v docker || true)}

case $VERSION in *[!A-Za-z0-9.+-]*) fail "VERSION may hold only letters, digits, '.', '+' and '-', like v1.2.3" ;; esac
[ -n "$BUILDER" ] || fail "install buildah, podman or docker"
[ -z "$BINARY" ] || [ -f "$BINARY" ] || fail "BINARY $BINARY is not a file"

context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
trap 'exit 1' INT TERM
mkdir "$context/deploy"
cp "$root/Dockerfile" "$context/"
cp -RP "$root/deploy/image" "$root/deploy/bare" "$context/deploy/"
mkdir -p "$context/deploy/image/usr/share/doc/etcd-manager"
"$root/deploy/notices.sh" "linux/$ARCH" >"$context/deploy/image/usr/share/doc/etcd-manager/NOTICES"
if [ -n "$BINARY" ]; then
	cp "$BINARY" "$context/etcd-manager"
else
	CGO_ENABLED=0 GOOS=linux GOARCH=$ARCH go build -C "$root" -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$context/etcd-manager" ./cmd/etcd-manager
fi
"$BUILDER" build --platform "linux/$ARCH" --build-arg BINARY=etcd-manager --build-arg "BASE=${BASE:-bare}" \
	--label "org.opencontainers.image.version=$VERSION" -t "$IMAGE" "$context"
echo "Built $IMAGE"
