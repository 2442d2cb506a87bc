#!/usr/bin/env bash
# Starts ranks on this machine, which talk through shared memory alone.
set -euxo pipefail

# Sockets need a short path. Open MPI keeps some memory until it exits.
TMPDIR=$(mktemp -d /tmp/ranks.XXXXXX)
trap 'rm -rf "$TMPDIR"' EXIT
export TMPDIR HOME=$TMPDIR ASAN_OPTIONS=detect_leaks=0
# Each rank would write the test's one report, and remove its marker.
unset XML_OUTPUT_FILE TEST_PREMATURE_EXIT_FILE

ranks() {
  timeout 120 mpirun --allow-run-as-root --oversubscribe --bind-to none --mca plm isolated --mca pml ob1 \
    --mca btl self,vader --mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo \
    --mca mpi_yield_when_idle 1 -n "$@"
}

# The job must fail, and not by the timeout.
fails() {
  local status=0
  ranks "$@" >"$TMPDIR/printed" 2>&1 || status=$?
  ((status != 0 && status != 124))
}

alone=$(examples/replicas 1)
[[ $alone == *'slope 2.00, offset -1.00'* && $(examples/replicas 3) == "$alone" ]]
for count in 1 2 3 4; do
  ranks "$count" tests/replicas/replicas_test --gtest_brief=1
  [[ $(ranks "$count" examples/replicas) == "$alone" ]]
  (($(ranks "$count" tests/replicas/rank cores) <= ($(nproc) > count ? $(nproc) : count)))
done

[[ $(ranks 4 tests/replicas/rank halves | sort | xargs) == '2 2 4 4' ]]
fails 3 tests/replicas/rank killed
fails 3 tests/replicas/rank exits
fails 3 tests/replicas/rank fails
fails 3 tests/replicas/rank leaves
grep 'replica 1 is at its end' "$TMPDIR/printed"
