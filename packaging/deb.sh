#!/usr/bin/env bash
# deb.sh BUILD_DIR OUTPUT_DIR: makes a Debian package of a finished build, and prints its path.
# DEBFULLNAME and DEBEMAIL name its maintainer, and DEB_REVISION (default 1) follows its version.
set -euo pipefail
umask 022

if [[ $# != 2 || ! -x $1/paramd ]]; then
    echo "usage: deb.sh BUILD_DIR OUTPUT_DIR, after a build; or use ./run deb" >&2
    exit 2
fi
here=$(dirname "$(realpath "$0")")
build=$(realpath "$1")
output=$(realpath -m "$2")
maintainer="${DEBFULLNAME:-paramd maintainers} <${DEBEMAIL:-paramd@example.invalid}>"
version=$("$build/paramd" --version)
version=${version##* }-${DEB_REVISION:-1}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/source"
cd "$scratch/source"
cp -r "$here/debian" .
chmod -R u+w debian # a release tarball may be read-only
control=$(<debian/control)
echo "${control/@MAINTAINER@/"$maintainer"}" >debian/control
cat >debian/changelog <<EOF
paramd ($version) unstable; urgency=medium

  * Built from source.

 -- $maintainer  $(date --rfc-email --date="@${SOURCE_DATE_EPOCH:-$(date +%s)}")
EOF

PARAMD_BUILD_DIR=$build dpkg-buildpackage --build=binary --no-sign >"$scratch/log" 2>&1 ||
    { cat "$scratch/log" >&2 && exit 1; }
package=$(basename "$scratch"/paramd_*.deb)
mkdir -p "$output"
rm -f "$output"/paramd_*.deb
mv "$scratch/$package" "$output"
echo "$output/$package"
