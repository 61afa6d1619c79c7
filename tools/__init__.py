"""What ./dev runs: the demo, the benchmark, their workload, and the build itself. None of it is in the wheel."""
