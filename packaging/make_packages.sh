#!/usr/bin/env bash
# usage: make_packages.sh PREFIX_TARBALL FOLDER
# Writes a compressed tarball and, where dpkg is at hand, a Debian package.
set -euo pipefail

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
mkdir -p "$root/usr" "$root/DEBIAN" "$2"
tar -xmf "$1" -C "$root/usr"
version=$("$root/usr/bin/loopgrad" --version)
version=${version#loopgrad }

name=loopgrad-$version-linux-$(uname -m)
tar -czf "$2/$name.tar.gz" -C "$root" --owner=0 --group=0 --transform "s/^usr/$name/" usr
echo "Wrote $2/$name.tar.gz"
command -v dpkg-deb >/dev/null || exit 0

cat >"$root/DEBIAN/control" <<END
Package: loopgrad
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The loopgrad project
Section: devel
Priority: optional
Depends: libabsl-dev, libcsv-dev, libisal-dev, libleveldb-dev, libprotobuf-dev, libzip-dev, libllvm19, pkg-config
Suggests: graphviz, libeigen3-dev, libopenmpi-dev
Description: compiler for gradients through data-dependent loops
 Differentiates TensorFlow GraphDefs with While and If, and runs them as native code.
END
dpkg-deb --root-owner-group --build "$root" "$2"
