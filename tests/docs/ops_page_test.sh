#!/usr/bin/env bash
# Fails unless docs/ops.md is what the op table gives.
set -euo pipefail

if ! tests/docs/ops_page | diff docs/ops.md -; then
  echo "docs/ops.md is out of date. Run: bazel run //tests/docs:ops_page > docs/ops.md"
  exit 1
fi
