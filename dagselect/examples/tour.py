"""The tour notebook: beside this module in a wheel, and in notebooks/ in a checkout."""

from pathlib import Path

from dagselect.errors import DagselectError
from dagselect.utils.files import write_file

_DIRECTORY = Path(__file__).resolve().parent
TOUR_PATHS = (_DIRECTORY / "tour.ipynb", _DIRECTORY.parents[1] / "notebooks" / "1-tour.ipynb")


def copy_tour(target: Path) -> bool:
    """Copy the tour to `target` unless that exists, and return whether it was copied."""
    if target.exists():
        return False
    tour = next((path for path in TOUR_PATHS if path.is_file()), None)
    if tour is None:
        raise DagselectError("The tour notebook is missing. Install dagselect again.")
    write_file(target, tour.read_bytes())
    return True
