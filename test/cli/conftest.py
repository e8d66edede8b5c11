import pytest


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to an empty directory, so that tests can pass relative paths as users do."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
