#!/usr/bin/env bash
# Unpacks the tarball elsewhere, and builds against it with CMake and with pkg-config.
set -euxo pipefail
source tests/packaging/code_block.sh

work=$TEST_TMPDIR
prefix=$work/prefix
mkdir -p "$prefix" "$work/outside" "$work/examples"
packaging/make_packages.sh packaging/prefix.tar "$work/dist"
tar -xzf "$work"/dist/*.tar.gz -C "$prefix" --strip-components=1
if command -v dpkg-deb; then dpkg-deb --contents "$work"/dist/*.deb | grep './usr/bin/loopgrad$'; fi

cp tests/packaging/engine.cc "$work/outside"
code_block docs/installing.md cmake | cat - tests/packaging/CMakeLists.txt >"$work/outside/CMakeLists.txt"
code_block README.md 'cpp declarations' >"$work/outside/my_program.cc"
cmake -S "$work/outside" -B "$work/build" -DCMAKE_PREFIX_PATH="$prefix"
cmake --build "$work/build"
[[ $("$work/build/my_program") == 0.25 ]]
[[ $("$work/build/with_llvm") == native ]]
[[ $("$work/build/without_llvm") == interpreter ]]
[[ $(ldd "$work/build/without_llvm") != *@(LLVM|libmpi)* ]]
[[ $(ldd "$work/build/with_mpi") == *libmpi* ]]

code_block docs/installing.md sh | (cd "$work/outside" && PREFIX=$prefix sh -e)
[[ $("$work/outside/my_program") == 0.25 ]]

# A body with too few arguments gets one error from the compiler.
read -ra flags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags loopgrad)
cat >"$work/too_few.cc" <<'END'
#include "loopgrad/loopgrad.h"
auto sum = loopgrad::For(0, 3, [](loopgrad::Tensor x) { return x; }, 0.0);
END
c++ -std=c++20 -fsyntax-only "${flags[@]}" "$work/too_few.cc" 2>"$work/errors" && exit 1
[[ $(grep -c 'error:' "$work/errors") == 1 ]]
grep 'needs an argument for the index' "$work/errors"

"$prefix/bin/loopgrad" compile examples/nile.pb --input flow=100 --input log_variances --fetch loss --fetch gradient \
  -o "$work/examples/nile_gradient"
read -ra flags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --libs loopgrad-runtime)
cc -I "$work" examples/nile_from_c.c "$work/examples/nile_gradient.o" "${flags[@]}" -o "$work/nile"
[[ $("$work/nile") == *'level: 1469'* ]]

# A project in C, on a machine where pkg-config finds nothing.
mkdir "$work/no_packages"
cp examples/nile_from_c.c "$work"
code_block docs/ahead_of_time.md cmake | sed 's|nile_gradient.o|examples/&|' >"$work/CMakeLists.txt"
PKG_CONFIG_LIBDIR=$work/no_packages cmake -S "$work" -B "$work/bare" -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_C_FLAGS="-I$work"
cmake --build "$work/bare"
[[ $("$work/bare/nile") == *'level: 1469'* ]]
