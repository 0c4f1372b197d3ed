"""Opening files, compressed or not, and telling what they hold."""

import bz2
import codecs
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
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa

from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._table._columns import is_frame

PathLike = str | os.PathLike[str]

MAX_LINE = 1 << 20
_HEAD_SIZE = 1 << 16
_BLOCK_SIZE = 1 << 22

CAPTURE, PARQUET, TEXT, FRAME = "capture", "Parquet", "text", "frame"
_EMPTY = "empty"
PCAPNG_MAGIC = b"\n\r\r\n"
_PCAP_MAGICS = (b"\xa1\xb2\xc3\xd4", b"\xa1\xb2\x3c\x4d")
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
    b"\x04\x22\x4d\x18": lambda stream: pa.CompressedInputStream(stream, "lz4"),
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
    encoding: str = "utf-8"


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


def _peek(stream: Any, size: int) -> bytes:
    head = stream.read(size)
    stream.seek(0)
    return head


def _identify(name: str, stream: Any, stack: ExitStack) -> File:
    head = _peek(stream, 512)
    for magic, decompress in _DECOMPRESSORS.items():
        if head.startswith(magic):
            stream = stack.enter_context(decompress(stream))
            if stream.seekable():
                head = _peek(stream, 24)
                with suppress(EOFError):  # a capture that is cut off is still read
                    head = stream.read(512)
                stream.seek(0)
            else:
                stream = stack.enter_context(io.BufferedReader(stream))
                head = stream.peek()
            break
    if not head:
        return File(name, _EMPTY, stream)
    kinds = (kind for magic, kind in _KINDS.items() if head.startswith(magic))
    kind = next(kinds, TEXT)
    if kind == TEXT and head[257:262] == b"ustar":
        kind = "a tar archive; unpack it"
    if kind not in (CAPTURE, PARQUET, TEXT):
        raise FileError(f"is {kind}.")
    return File(name, kind, stream, json.detect_encoding(head))


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """List an archive's files, less the hidden ones that macOS adds."""
    if {"xl/workbook.xml", "content.xml"} & set(archive.namelist()):
        raise FileError("is a spreadsheet workbook; save it as CSV.")
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).match(".*")
    ]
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
        with source.content.open("rb") as stream, ExitStack() as stack:
            if _peek(stream, 4) not in (b"PK\x03\x04", b"PK\x05\x06"):
                with blaming(source.name):
                    file = _identify(source.name, stream, stack)
                yield file
                continue
            with blaming(source.name):
                archive = stack.enter_context(zipfile.ZipFile(stream))
                members = _members(archive)
            for member in members:
                name = f"{member.filename} in {source.name}"
                with blaming(name):
                    packed = stack.enter_context(archive.open(member))
                    file = _identify(name, packed, stack)
                yield file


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


def _last_line_end(text: bytes, start: int, stop: int) -> int:
    """Return the position after the last line end in a range, or 0."""
    return text.rfind(b"\n", start, stop) + 1 or text.rfind(b"\r", start, stop) + 1


def text_blocks(file: File) -> Iterator[bytes]:
    """Yield a file's text in blocks of whole lines, of which the first is short."""
    stream, rest, size = file.stream, b"", _HEAD_SIZE
    if not file.encoding.startswith("utf-8"):
        stream = codecs.EncodedFile(stream, "utf-8", file.encoding, "replace")
    while block := stream.read(size):
        end, limit = 0, MAX_LINE - len(rest)
        while after := _last_line_end(block, end, limit + 1):
            end, limit = after, after + MAX_LINE
        if len(block) > limit:
            raise FileError(f"has a line longer than the limit of {MAX_LINE:,} bytes.")
        if len(block) < size and end < len(block):  # the last line has no end
            block, end = block + b"\n", len(block) + 1
        if end:
            yield b"".join([rest, memoryview(block)[:end]])
            rest = b""
        rest, size = rest + block[end:], _BLOCK_SIZE
    if rest:
        yield rest + b"\n"


def decode(block: bytes) -> str:
    """Return a block as text whose lines end in a line feed."""
    return io.TextIOWrapper(io.BytesIO(block), "utf-8-sig", "replace").read()
