"""Opening files, compressed or not, and telling what they hold."""

import bz2
import gzip
import io
import json
import lzma
import os
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._table._columns import is_frame

MAX_LINE = 1 << 20
_HEAD_SIZE = 1 << 16
_BLOCK_SIZE = 1 << 22

CAPTURE, PARQUET, TEXT, FRAME = "capture", "Parquet", "text", "frame"
_EMPTY = "empty"
PCAPNG_MAGIC = b"\n\r\r\n"
_PCAP_MAGICS = (b"\xa1\xb2\xc3\xd4", b"\xa1\xb2\x3c\x4d")
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda raw: io.BufferedReader(pa.input_stream(raw, "zstd")),
    b"\x04\x22\x4d\x18": lambda raw: io.BufferedReader(pa.input_stream(raw, "lz4")),
}
_KINDS = {
    **{magic[::order]: CAPTURE for magic in _PCAP_MAGICS for order in (1, -1)},
    PCAPNG_MAGIC: CAPTURE,
    b"PAR1": PARQUET,
    b"\x93NUMPY": "a NumPy array; load it with numpy.load",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"ARROW1": "a Feather table; save it as Parquet",
    b"7z\xbc\xaf": "a 7-Zip archive; unpack it",
    b"PK\x03\x04": "an archive within an archive; unpack it",
    b"%PDF": "a PDF document",
    b"version https://git-lfs": "a Git LFS pointer; fetch the data with git lfs pull",
}


class File(NamedTuple):
    """An open file, or a member of a zip archive, with any compression undone."""

    name: str
    kind: str
    stream: Any  # or the DataFrame, if that is the kind


class FileError(ValueError):
    """What is wrong with a file, worded to follow its name."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put a file's name in front of the errors that its content causes."""
    damage = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError)
    try:
        yield
    except FileError as error:
        raise ValueError(f"{name} {error}") from None
    except (*damage, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        if getattr(error, "errno", None):  # the system's fault, not the content's
            raise
        raise ValueError(f"{name} is damaged or cut off: {error}") from error


class Source:
    """A path, a binary file object or a DataFrame, which can be read more than once."""

    def __init__(self, given: Any) -> None:
        self.content = given
        if is_frame(given):
            self.name = "The DataFrame"
        elif isinstance(given, str | os.PathLike):
            self.content = Path(given).expanduser()
            self.name = str(self.content)
            self.content.stat()
            if self.content.is_dir():
                raise IsADirectoryError(
                    f"{self.name} is a folder. Pass the files in it, such as "
                    "sorted(Path(folder).glob('*.csv'))."
                )
        elif hasattr(given, "read") and isinstance(given.read(0), bytes):
            self.name = str(getattr(given, "name", "") or "The file object")
            self.content = Path(tempfile.mkdtemp(), "copy")
            weakref.finalize(self, shutil.rmtree, self.content.parent, True)
            with self.content.open("wb") as copy:
                shutil.copyfileobj(given, copy)
        else:
            raise TypeError(
                "Pass a path, a file object opened in binary mode ('rb'), a DataFrame "
                f"or a list of these, not {type(given).__name__}."
            )


def list_sources(given: Any) -> list[Source]:
    """Return one source or many as a list, having checked each."""
    is_one = isinstance(given, str | bytes) or hasattr(given, "read") or is_frame(given)
    many = given if isinstance(given, Iterable) and not is_one else [given]
    if sources := list(map(Source, many)):
        return sources
    raise ValueError("No file was given: the list of paths is empty.")


def _identify(name: str, stream: Any) -> File:
    for magic, decompress in _DECOMPRESSORS.items():
        if stream.peek(8).startswith(magic):
            stream = decompress(stream)
            break
    head = stream.peek(512)
    if b"".join(head.split()) in (b"", b"[]"):
        return File(name, _EMPTY, stream)
    kind = next((_KINDS[magic] for magic in _KINDS if head.startswith(magic)), TEXT)
    if kind == TEXT and head[257:262] == b"ustar":
        kind = "a tar archive; unpack it"
    if kind not in (CAPTURE, PARQUET, TEXT):
        raise FileError(f"is {kind}.")
    return File(name, kind, stream)


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """List an archive's files, less the hidden ones that macOS adds."""
    if {"xl/workbook.xml", "content.xml"} & set(archive.namelist()):
        raise FileError("is a spreadsheet workbook; save it as CSV.")
    files = (member for member in archive.infolist() if not member.is_dir())
    members = [one for one in files if not PurePosixPath(one.filename).match(".*")]
    if not members:
        raise FileError("is an archive with no files in it.")
    if any(member.flag_bits & 1 or member.compress_type == 9 for member in members):
        raise FileError("is an encrypted or Deflate64 archive; unpack it.")
    return members


def _open_all(sources: list[Source]) -> Iterator[File]:
    for source in sources:
        if is_frame(source.content):
            yield File(source.name, FRAME, source.content)
            continue
        with source.content.open("rb") as stream, blaming(source.name):
            if not stream.peek(4).startswith(_ZIP_MAGICS):
                yield _identify(source.name, stream)
                continue
            archive = zipfile.ZipFile(stream)
            for member in _members(archive):
                name = f"{member.filename} in {source.name}"
                with blaming(name), archive.open(member) as packed:
                    yield _identify(name, packed)


def open_files(sources: list[Source]) -> Iterator[File]:
    """Open each file that isn't empty; it stays open until the next is asked for."""
    return (file for file in _open_all(sources) if file.kind != _EMPTY)


def are_captures(sources: list[Source]) -> bool:
    """Tell whether the files are captures, and warn of those that are empty."""
    kinds = [(file.name, file.kind) for file in _open_all(sources)]
    names = {kind == CAPTURE: name for name, kind in kinds if kind != _EMPTY}
    if not names:
        raise ValueError(f"{kinds[0][0]} is empty.")
    if empty := [name for name, kind in kinds if kind == _EMPTY]:
        warn(f"These files are empty, and were passed over: {', '.join(empty)}.")
    if len(names) > 1:
        raise ValueError(
            f"A capture ({names[True]}) and a table ({names[False]}) can't be joined. "
            "Read them apart."
        )
    return True in names


def text_blocks(file: File) -> Iterator[str]:
    """Yield a file's text in blocks of whole lines, of which the first is short."""
    encoding, size = json.detect_encoding(file.stream.peek(4)), _HEAD_SIZE
    with io.TextIOWrapper(file.stream, encoding, "replace") as text:
        while block := text.read(size):
            if len(rest := text.readline(MAX_LINE)) == MAX_LINE:
                raise FileError(
                    f"has a line longer than the limit of {MAX_LINE:,} characters. If "
                    "it is a JSON array, jq -c '.[]' puts each record on a line."
                )
            block, size = block + rest, _BLOCK_SIZE
            yield block if block.endswith("\n") else block + "\n"
