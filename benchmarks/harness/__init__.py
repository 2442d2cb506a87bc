"""What the benchmark's commands and workloads share. docs/performance.md gives the method."""
