"""Nodes and a process runner for the demo, the benchmark and the tests."""
