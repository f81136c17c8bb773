import pytest


@pytest.fixture(autouse=True)
def draft_directory(tmp_path_factory, monkeypatch):
    """Give each test its own drafts, outside the user's IPython directory."""
    directory = tmp_path_factory.mktemp("ipython")
    monkeypatch.setenv("IPYTHONDIR", str(directory))
    return directory
