"""Readers of data files."""

lazy from dagselect.data.readers.data_file import DataFile

__all__ = ["DataFile"]
