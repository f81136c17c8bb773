import pytest

from dagselect.errors import DagselectError
from dagselect.utils.files import write_file


def test_a_failed_save_leaves_the_old_file_and_no_draft(tmp_path):
    path = write_file(tmp_path / "graph.txt", "old")
    with pytest.raises(UnicodeEncodeError):
        write_file(path, "\ud800")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("graph.txt", "old")]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(DagselectError, match="nowhere"):
        write_file(tmp_path / "nowhere" / "graph.txt", "new")
