"""Opening files, compressed or not, and telling what they hold."""

import bz2
import gzip
import io
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
PATHS_CONSTRAINT = [str, os.PathLike, Iterable]

MAX_LINE = 1 << 20
_HEAD_SIZE = 1 << 16
_BLOCK_SIZE = 1 << 22

CAPTURE, PARQUET, TEXT = "a packet capture", "a Parquet table", "text"
PCAPNG_MAGIC = b"\n\r\r\n"
_PCAP_MAGICS = (b"\xa1\xb2\xc3\xd4", b"\xa1\xb2\x3c\x4d")
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_KINDS = {
    **{magic[::order]: CAPTURE for magic in _PCAP_MAGICS for order in (1, -1)},
    PCAPNG_MAGIC: CAPTURE,
    b"PAR1": PARQUET,
    b"\x93NUMPY": "a NumPy array; load it with numpy.load",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"ARROW1": "a Feather table; save it as Parquet",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it",
    b"7z\xbc\xaf": "a 7-Zip archive; unpack it",
    b"PK\x03\x04": "an archive within an archive; unpack it",
    b"%PDF": "a PDF document",
    b"version https://git-lfs": "a Git LFS pointer; fetch the data with git lfs pull",
}


class File(NamedTuple):
    """An open file, or a member of a zip archive, with any compression undone."""

    name: str
    kind: str
    stream: Any
    encoding: str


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


def list_paths(paths: Paths) -> list[Path]:
    """Return one path or many as a list, having checked that each exists."""
    many = [paths] if isinstance(paths, str | os.PathLike) else paths
    found = [Path(path).expanduser() for path in many]
    if not found:
        raise ValueError("No file was given: the list of paths is empty.")
    for path in found:
        path.stat()
        if path.is_dir():
            raise IsADirectoryError(
                f"{path} is a folder. Pass the files in it, such as "
                "sorted(Path(folder).glob('*.csv'))."
            )
    return found


def _peek(stream: Any, size: int) -> bytes:
    head = stream.read(size)
    stream.seek(0)
    return head


def _identify(name: str, stream: Any, stack: ExitStack) -> File:
    for magic, decompress in _DECOMPRESSORS.items():
        if _peek(stream, len(magic)) == magic:
            stream = stack.enter_context(decompress(stream))
            break
    head = _peek(stream, 24)
    if not head:
        raise FileError("is empty.")
    kinds = (kind for magic, kind in _KINDS.items() if head.startswith(magic))
    kind = next(kinds, TEXT)
    if kind == TEXT and _peek(stream, 262)[257:] == b"ustar":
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


def open_files(paths: list[Path]) -> Iterator[File]:
    """Open each file in turn; it stays open until the next one is asked for."""
    for path in paths:
        with path.open("rb") as stream, ExitStack() as stack:
            if _peek(stream, 4) not in (b"PK\x03\x04", b"PK\x05\x06"):
                with blaming(str(path)):
                    file = _identify(str(path), stream, stack)
                yield file
                continue
            with blaming(str(path)):
                archive = stack.enter_context(zipfile.ZipFile(stream))
                members = _members(archive)
            for member in members:
                name = f"{member.filename} in {path}"
                with blaming(name):
                    packed = stack.enter_context(archive.open(member))
                    file = _identify(name, packed, stack)
                yield file


def text_blocks(file: File) -> Iterator[str]:
    """Yield a file's text in blocks of whole lines, of which the first is short."""
    size = _HEAD_SIZE
    with io.TextIOWrapper(file.stream, file.encoding, errors="replace") as text:
        while block := text.read(size):
            block += text.readline(MAX_LINE + 1)
            start = 0
            while len(block) - start > MAX_LINE:
                start = block.rfind("\n", start, start + MAX_LINE + 1) + 1
                if not start:
                    raise FileError(
                        f"has a line longer than the limit of {MAX_LINE:,} characters."
                    )
            yield block if block.endswith("\n") else block + "\n"
            size = _BLOCK_SIZE
