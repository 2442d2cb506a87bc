#!/usr/bin/env bash
# The example must find the known maximum-likelihood variances, 15098.5 and 1469.18.
set -euo pipefail

output=$(examples/nile "$TEST_TMPDIR/nile.pb")
echo "$output"
grep -q '^loop filter: [0-9]* accumulators' <<<"$output"
grep -qx 'variance of the observations: 1509[89]' <<<"$output"
grep -qx 'variance of the level: 1469' <<<"$output"
test -s "$TEST_TMPDIR/nile.pb"
