"""Share the paired dataset fixtures of the training tests."""

from training.conftest import dataset_directory, pairs  # noqa: F401
