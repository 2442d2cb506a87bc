#!/usr/bin/env bash
# The two ways of training must have the same losses, and those must fall.
set -euo pipefail

examples/eager_rnn | tr -d , | awk '
  { print }
  $4 != $6 { differs = 1 }
  NR == 1 { first = $4 }
  END { exit differs || NR != 5 || !($4 < first / 20) }'
