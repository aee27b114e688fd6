"""Benchmarks: each module times or scores one topic and rewrites its part of the docs."""
