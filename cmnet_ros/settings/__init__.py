"""Settings, parameter files and topic names.

The launch file imports this package outside the venv, so its only dependency is PyYAML.
"""
