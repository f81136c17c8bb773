import pytest

from dagselect.errors import LimitError, OptionError
from dagselect.specification.model_file import MAX_FILE_CHARACTERS, read_model_file


def read_models(directory, text):
    path = directory / "models.do"
    path.write_text(text)
    return read_model_file(path, {"x", "y", "z"}.__contains__)


def test_models_are_keyed_by_name_or_first_line(tmp_path):
    text = (
        "# see tables/*.do\n/* two\nlines */ reg y ///\nx\nsum y\n"
        "long: y ~ x +\nz # a comment\nlong: y ~ x\nz\n"
    )
    assert read_models(tmp_path, text) == {
        "models.do, line 3": "reg y  x",
        "long": "y ~ x + z",
        "models.do, line 8": "y ~ x",
        "models.do, line 9": "z",
    }


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("* a comment\nsum y", OptionError, "contains no model"),
        ("reg y ///\nx\ndrop if z", OptionError, "Line 3 of models.do"),
        ("y\0 ~ x", OptionError, "not UTF-8"),
        (" " * (MAX_FILE_CHARACTERS + 1), LimitError, "characters"),
    ],
    ids=["empty", "mutating command", "binary", "too long"],
)
def test_unusable_file_raises(tmp_path, text, error, message):
    with pytest.raises(error, match=message):
        read_models(tmp_path, text)
