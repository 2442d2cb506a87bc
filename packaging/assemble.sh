#!/usr/bin/env bash
# usage: assemble.sh TARBALL COMMAND LICENSE DESCRIPTIONS [LIBRARY OBJECTS]...
# DESCRIPTIONS and OBJECTS are lists in one word each.
set -euo pipefail

tarball=$1
prefix=$(mktemp -d)
trap 'rm -rf "$prefix"' EXIT

# Only the front door's headers lie where they are included from. Those of the other rooms lie one folder up.
add_header() {
  local source=$1
  [[ ! -e $prefix/include/$1 ]] || return 0
  [[ -e $source ]] || source=${1#loopgrad/}
  install -Dm644 "$source" "$prefix/include/$1"
  while read -r included; do add_header "$included"; done < <(sed -n 's/^#include "\(loopgrad\/.*\)".*/\1/p' "$source")
}

add_header loopgrad/loopgrad.h
add_header loopgrad/eigen.h
[[ $4 != *loopgrad-mpi.pc* ]] || add_header loopgrad/mpi.h
install -Dm755 "$2" "$prefix/bin/loopgrad"
install -Dm644 "$3" "$prefix/share/doc/loopgrad/copyright"

version=$("$2" --version)
mkdir -p "$prefix/lib/pkgconfig" "$prefix/lib/cmake/loopgrad"
for file in $4; do
  [[ $file == *.pc ]] && folder=pkgconfig || folder=cmake/loopgrad
  sed "s/@VERSION@/${version#loopgrad }/" "$file" >"$prefix/lib/$folder/${file##*/}"
done

shift 4
while (($#)); do
  read -ra objects <<<"$2"
  ar qcsD "$prefix/lib/lib$1.a" "${objects[@]}"
  shift 2
done

tar -cf "$tarball" -C "$prefix" --sort=name --mtime=@0 --owner=0 --group=0 --mode=u+w,go=rX bin include lib share
