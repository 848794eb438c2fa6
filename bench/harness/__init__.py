"""What the benchmarks share: the programs compared, the jobs, and the way they are timed."""
