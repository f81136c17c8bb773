"""The `dagselect` command line."""

from dagselect.cli.main import main

__all__ = ["main"]
