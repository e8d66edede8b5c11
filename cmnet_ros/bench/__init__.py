"""Benchmarks of the engine, the node and the commands, with baselines from the same run."""
