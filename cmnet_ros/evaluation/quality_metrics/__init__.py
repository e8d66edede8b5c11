"""Measurements of visibility, side effects and stability. docs/evaluating.md defines each."""
