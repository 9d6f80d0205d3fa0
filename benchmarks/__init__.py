"""Benchmarks. Every figure is a ratio between contenders that take turns within one run."""
