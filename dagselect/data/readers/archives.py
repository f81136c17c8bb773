"""Extraction of a compressed data file to a temporary directory."""

import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Collection
from compression import bz2, gzip, lzma, zstd
from pathlib import Path, PurePosixPath
from typing import IO, Any

from dagselect.errors import DataError, LimitError
from dagselect.utils.formatting import format_list

MAX_EXTRACTED_BYTES = 20 * 2**30
_BLOCK_BYTES = 2**22
_CODECS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}


class ExtractedFile:
    """The data file inside `archive`, available at `path` until this object is collected."""

    def __init__(self, archive: Path, extensions: Collection[str], member: str | None) -> None:
        directory = Path(tempfile.mkdtemp(prefix="dagselect-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        if codec := _CODECS.get(archive.suffix.lower()):
            self.path = directory / archive.stem
            with codec.open(archive) as stream:
                self._copy_stream(stream, archive)
            return
        with zipfile.ZipFile(archive) as zip_file:
            member = _select_member(archive, zip_file.namelist(), extensions, member)
            self.path = directory / PurePosixPath(member.replace("\\", "/")).name
            with zip_file.open(member) as stream:
                self._copy_stream(stream, archive)

    def _copy_stream(self, stream: IO[bytes], archive: Path) -> None:
        with self.path.open("wb") as output:
            while block := stream.read(_BLOCK_BYTES):
                output.write(block)
                if output.tell() > MAX_EXTRACTED_BYTES:
                    raise LimitError(
                        f"{archive.name} expands to more than {MAX_EXTRACTED_BYTES >> 30} GiB. "
                        "Convert it to a directory of Parquet files."
                    )


def _select_member(
    archive: Path, members: list[str], extensions: Collection[str], requested: str | None
) -> str:
    if requested in members:
        return requested
    candidates = [
        member
        for member in members
        if (path := PurePosixPath(member)).suffix.lower() in extensions
        and not path.name.lower().startswith((".", "readme"))
    ]
    if not candidates:
        raise DataError(f"{archive.name} holds no data file. Extract it and name the file.")
    if len(candidates) > 1:
        raise DataError(
            f"{archive.name} holds the data files {format_list(map(repr, candidates))}. Name one: "
            f"DataFile(path, sheet={candidates[0]!r})."
        )
    return candidates[0]
