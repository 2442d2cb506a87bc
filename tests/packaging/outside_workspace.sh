#!/usr/bin/env bash
# Builds and runs the Bazel workspace of docs/installing.md, which names a copy of this checkout by a git URL.
# It builds the whole library again, so it is no part of `./dev test`.
#
# usage: outside_workspace.sh BAZEL
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source tests/packaging/code_block.sh

root=$PWD
work=$(mktemp -d)
trap 'chmod -R u+w "$work" && rm -rf "$work"' EXIT
bazel=("$1" --batch --output_base="$work/output")
flags=(--experimental_repository_disable_download --nosandbox_debug --noshow_progress)
# A compiler that CC names may keep a cache, which a sandbox would hide.
[[ -z ${CC:-} ]] || flags+=(--spawn_strategy=local)
# Debian's Bazel 4 reports no version.
if [[ $("$1" --version) =~ ^bazel\ ([7-9]|[1-9][0-9])\. ]]; then flags+=(--noenable_bzlmod); fi

mkdir "$work/loopgrad" "$work/outside"
git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$work/loopgrad"
git -C "$work/loopgrad" init --quiet --initial-branch=main
git -C "$work/loopgrad" add --all
git -C "$work/loopgrad" -c user.name=loopgrad -c user.email= commit --quiet --message='A copy of the checkout'

cd "$work/outside"
code_block "$root/docs/installing.md" 'starlark WORKSPACE' | sed "s|/path/to/loopgrad|$work/loopgrad|" >WORKSPACE
code_block "$root/docs/installing.md" 'starlark BUILD' >program.build
code_block "$root/docs/ahead_of_time.md" 'starlark BUILD' >compiled.build
sed -n '/^load/p' compiled.build | cat - program.build <(sed '/^load/d' compiled.build) >BUILD
code_block "$root/README.md" 'cpp declarations' >my_program.cc
cp "$root/tests/cases/release_0_1/square_root/graph.pb" root_grad.pb
code_block "$root/docs/ahead_of_time.md" 'c slope.c' >slope.c

"${bazel[@]}" build "${flags[@]}" //:my_program //:slope
[[ $(bazel-bin/my_program) == 0.25 ]]
[[ $(bazel-bin/slope) == 0.25 ]]
[[ $(ldd bazel-bin/slope) != *@(LLVM|protobuf|absl)* ]]
echo "The outside workspace works with $("$1" --version)."
