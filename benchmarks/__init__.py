"""Benchmarks. Run them from the repository root with `make bench`."""
