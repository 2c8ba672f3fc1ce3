#!/usr/bin/env bash
# pack.sh ROOT ARCHIVE: makes an OCI archive of what root.sh has laid out, with no container engine.
# It takes the image's settings from the Dockerfile's last stage, so that the two cannot differ.
set -euo pipefail

[ $# = 2 ] || { echo "usage: pack.sh ROOT ARCHIVE; or use ./run image" >&2 && exit 2; }
top=$(realpath "$(dirname "$0")/../..")
version=$(sed -n 's/^AC_INIT(\[paramd\], \[\(.*\)\])/\1/p' "$top/configure.ac")

settings=()
while read -r instruction value; do
    case $instruction in
    FROM | COPY) ;;
    USER) settings+=(--config.user "$value") ;;
    ENV) settings+=(--config.env "$value") ;;
    EXPOSE) settings+=(--config.exposedports "$value") ;;
    ENTRYPOINT) for word in ${value//[][\",]/}; do settings+=(--config.entrypoint "$word"); done ;;
    *) echo "pack.sh: cannot follow the Dockerfile's $instruction" >&2 && exit 1 ;;
    esac
done < <(sed -n '/^FROM scratch/,$p' "$top/Dockerfile")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
image=$scratch/layout:$version
tar --create --file "$scratch/layer.tar" --sort=name --owner=0 --group=0 --numeric-owner -C "$1" .
umoci init --layout "$scratch/layout"
umoci new --image "$image"
umoci raw add-layer --image "$image" "$scratch/layer.tar"
umoci config --image "$image" "${settings[@]}"
umoci gc --layout "$scratch/layout"
tar --create --file "$2" -C "$scratch/layout" oci-layout index.json blobs
