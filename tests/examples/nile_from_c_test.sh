#!/usr/bin/env bash
# The C example must find the known variances too, without the libraries that the compiler needs.
set -euo pipefail

output=$(examples/nile_from_c)
echo "$output"
grep -qx 'variance of the observations: 1509[89]' <<<"$output"
grep -qx 'variance of the level: 1469' <<<"$output"
libraries=$(ldd examples/nile_from_c)
[[ ! $libraries =~ LLVM|protobuf|absl ]]
