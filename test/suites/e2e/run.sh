#!/usr/bin/env bash
# Runs the end-to-end tests, which need root. Programs that are not on the PATH
# are installed from conda-forge into the user's cache. Arguments go to "go test".
set -euo pipefail
cd "$(dirname "$0")/../../.."

if [ "$(uname -s)" != Linux ] || [ "$(id -u)" != 0 ]; then
	echo "The end-to-end tests make namespaces and loop devices: run them as root on Linux." >&2
	exit 1
fi

tools=${XDG_CACHE_HOME:-$HOME/.cache}/etcd-manager-test/e2e
export PATH=$PATH:$tools/bin

# Only the program goes on the PATH: kubernetes-server also brings an old etcd.
provide() {
	local program=$1 package=$2
	if command -v "$program" >/dev/null; then
		return
	fi
	if ! command -v micromamba >/dev/null; then
		echo "$program is missing: put it on the PATH, or install micromamba, which can fetch it." >&2
		exit 1
	fi
	rm -rf "${tools:?}/$package"
	micromamba create -y -q -p "$tools/$package" --override-channels -c conda-forge "$package"
	mkdir -p "$tools/bin"
	ln -sf "$tools/$package/bin/$program" "$tools/bin/"
}
provide kube-apiserver kubernetes-server
provide minio minio-server

# With CI=true, a test that lacks something fails instead of being skipped.
CI=true AWS_EC2_METADATA_DISABLED=true exec go test ./test/suites/e2e -count 1 -v -parallel 2 -timeout 30m "$@"
