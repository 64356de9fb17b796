"""Runs elsewise and its peers on the same data: `python -m benchmarks --help`."""
