#!/bin/sh
# Installs Debian into the new directory $1, from the mirror that apt uses here.
set -eu
# shellcheck disable=SC2016 # These are apt's variables.
source=$(apt-get indextargets --format '$(REPO_URI) $(CODENAME)' 'Label: Debian' 'Component: main' 'Identifier: Packages' | grep -v -- '-[a-z]*$' | head -n 1)
[ -n "$source" ] || { echo "debian.sh: apt knows no Debian mirror: run this on Debian, after apt-get update" >&2; exit 2; }
mmdebstrap --variant=essential --architectures=amd64 --aptopt='Acquire::Check-Valid-Until "false"' \
	--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' \
	--include=systemd,systemd-sysv,udev,kmod,iproute2,procps,e2fsprogs,containerd,runc,busybox-static,tiny-initramfs,linux-image-cloud-amd64 \
	"${source#* }" "$1" "deb ${source% *} ${source#* } main"
