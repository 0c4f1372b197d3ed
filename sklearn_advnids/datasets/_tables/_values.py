"""Turning a column's cells into numbers or categories."""

import socket
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from re import fullmatch
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sklearn_advnids._vocabulary import MISSING, NO, YES, parse_address
from sklearn_advnids.datasets._tables._files import FileError
from sklearn_advnids.datasets._tables._parts import Text

Mask = NDArray[np.bool_]

# IANA's keywords. Any other protocol goes by its number.
PROTOCOLS = {
    **{1: "icmp", 2: "igmp", 4: "ipv4", 6: "tcp", 8: "egp", 9: "igp", 17: "udp"},
    **{33: "dccp", 41: "ipv6", 46: "rsvp", 47: "gre", 50: "esp", 51: "ah"},
    **{58: "ipv6-icmp", 88: "eigrp", 89: "ospf", 103: "pim", 112: "vrrp"},
    **{115: "l2tp", 132: "sctp", 136: "udplite"},
}
_INFINITE = [a + b for a in ("", "+", "-") for b in ("inf", "infinity", "∞", "nan")]
_PADDED = r"(^|:)0[^.]"  # an IPv6 address that may have a shorter spelling
_HEXADECIMAL = "^0x[0-9a-f]{1,15}$"
# For systems that have no list of services.
_SERVICES = {"ssh": 22, "smtp": 25, "domain": 53, "http": 80, "ntp": 123, "https": 443}
_GROUPING = {".": "[, ']", ",": "[. ']"}


def _number_pattern(decimal: str) -> str:
    whole = rf"(\d+|[1-9]\d?\d?({_GROUPING[decimal]}\d\d\d)+)"
    return rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?$"


def find_decimal(cells: Iterable[str], separator: str) -> str:
    """Return the decimal mark that a sample of numeric cells uses."""
    marked = {cell.strip().lower() for cell in cells if "," in cell or "." in cell}
    if separator == "," and not any("," in cell for cell in marked):
        return "."
    marked = {" ".join(cell.split()) for cell in marked}
    points, commas = (
        {cell for cell in marked if fullmatch(_number_pattern(mark), cell)}
        for mark in ".,"
    )
    if points and points == commas:
        raise FileError(
            f"has numbers such as {min(points)}, where the mark may be decimal or may "
            "group thousands. Pass decimal='.' or decimal=','."
        )
    return "," if len(commas) > len(points) else "."


def _as_text(cells: pa.Array) -> pa.Array:
    cells = cells if cells.type == pa.string() else cells.cast(pa.string())
    return cells.fill_null("") if cells.null_count else cells


def _tidy(cells: pa.Array) -> pa.Array:
    """Return cells as text without stray white space, quotes or odd letter forms."""
    cells = _as_text(cells)
    characters = np.frombuffer(cells.buffers()[2] or b"", np.int8)
    if characters.min(initial=127) > ord('"'):  # ASCII, with nothing to trim
        return cells
    if characters.min() < 0:
        texts = [unicodedata.normalize("NFKC", text) for text in cells.to_pylist()]
        cells = pc.replace_substring(pa.array(texts, pa.string()), "\u2212", "-")
    return pc.utf8_trim(cells, ' \t"\0\ufeff')


def is_in(cells: pa.Array, values: list[str]) -> Mask:
    """Tell which cells hold one of a few short texts."""
    if pa.types.is_dictionary(cells.type):
        return is_in(cells.dictionary, values).take(cells.indices)
    # Comparing lengths is several times as fast as hashing ids and addresses.
    found = np.asarray(pc.binary_length(cells)) <= max(map(len, values))
    if found.any():
        found[found] = pc.is_in(cells.filter(found), pa.array(values, pa.string()))
    return found


def _without(cells: pa.Array, missing: Mask) -> pa.Array:
    return pc.if_else(missing, None, cells) if missing.any() else cells


def matches(cells: pa.Array, pattern: str) -> Mask:
    """Tell which cells have a regular expression in them."""
    return np.asarray(pc.match_substring_regex(cells, pattern))


def _from_words(cell: str, kind: str) -> float:
    """Read a flag, a service's name, the letters of TCP flags, or a length of time."""
    with suppress(OSError, ValueError):
        if kind == "flag" and cell in NO + YES:
            return cell in YES
        if kind.startswith("port"):
            return _SERVICES.get(cell) or socket.getservbyname(cell)
        if kind == "bits" and fullmatch("[.fsrpauec]+", cell):
            return sum(1 << "fsrpauec".index(letter) for letter in {*cell} - {"."})
        if kind == "number" and fullmatch(r"(-?\d+ days?,? \+?)?\d+:\d\d:[\d.]+", cell):
            return pd.Timedelta(cell).total_seconds()
    return np.nan


def _spelled_numbers(
    cells: pa.Array, kind: str, decimal: str
) -> tuple[NDArray[np.float64], Mask]:
    """Read numbers however they are spelled."""
    cells = pc.utf8_lower(cells)
    values = np.full(len(cells), np.nan)
    missing = is_in(cells, MISSING + _INFINITE)
    if missing.all():
        return values, ~missing
    if kind == "hex":
        cells = pc.binary_join_element_wise("0x", cells, "")
    found = matches(cells, _number_pattern(decimal))
    digits = pc.replace_substring_regex(cells.filter(found), _GROUPING[decimal], "")
    values[found] = pc.replace_substring(digits, decimal, ".").cast(pa.float64())
    hexadecimal = matches(cells, _HEXADECIMAL)
    values[hexadecimal] = cells.filter(hexadecimal).cast(pa.int64())
    left = np.isnan(values) & ~missing
    values[left] = [_from_words(cell, kind) for cell in cells.filter(left).to_pylist()]
    return values, np.isnan(values) & ~missing


def try_cast(cells: pa.Array, target: pa.DataType) -> NDArray[Any] | None:
    """Return the cells as ``target``, if every one of them can be."""
    try:
        cells[:10].cast(target)  # a cast is slow to fail on every cell
        return np.asarray(cells.cast(target))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _numbers_from_text(
    cells: pa.Array, kind: str, decimal: str
) -> tuple[NDArray[np.float64], Mask]:
    unreadable = np.zeros(len(cells), dtype=bool)
    values = try_cast(cells, pa.float64()) if kind != "hex" and decimal == "." else None
    if values is not None:
        return values, unreadable
    plain = np.asarray(pc.ascii_is_decimal(cells).fill_null(False)) & (kind != "hex")
    values = np.empty(len(cells))
    values[plain] = cells.filter(plain).cast(pa.float64())
    others, codes = distinct_text(cells.filter(~plain))
    numbers, failed = _spelled_numbers(others, kind, decimal)
    # A spreadsheet leaves the points in a column that it took for text.
    if failed.any() and decimal == "," and try_cast(others, pa.float64()) is not None:
        numbers, failed = _numbers_from_text(others, kind, ".")
    values[~plain], unreadable[~plain] = numbers[codes], failed[codes]
    return values, unreadable


def to_numbers(
    cells: pa.Array, kind: str = "number", decimal: str = "."
) -> tuple[NDArray[np.float64], Mask]:
    """Return float64 values, NaN where missing or infinite, and the unreadable rows."""
    unreadable = np.zeros(len(cells), dtype=bool)
    if pa.types.is_dictionary(cells.type):
        distinct, codes = distinct_text(cells)
        values, unreadable = _numbers_from_text(distinct, kind, decimal)
        values, unreadable = values.take(codes), unreadable.take(codes)
    elif pa.types.is_duration(cells.type):
        values = np.asarray(cells) / np.timedelta64(1, "s")
    elif pa.types.is_primitive(cells.type):
        values = np.asarray(cells.cast(pa.float64(), safe=False))
    else:
        values, unreadable = _numbers_from_text(cells.cast(pa.string()), kind, decimal)
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values, unreadable


def distinct_text(cells: pa.Array) -> tuple[pa.Array, NDArray[np.int32]]:
    """Return a column's distinct cells, tidied, and each row's position among them."""
    if not pa.types.is_dictionary(cells.type) or cells.null_count:
        cells = _as_text(cells).dictionary_encode()
    return _tidy(cells.dictionary), np.asarray(cells.indices)


def _shortest(addresses: pa.Array) -> pa.Array:
    """Spell IPv6 addresses in their shortest form, as the capture meter does."""
    padded = matches(addresses, _PADDED)
    short = [str(parse_address(x) or x) for x in addresses.filter(padded).to_pylist()]
    return pc.replace_with_mask(addresses, padded, pa.array(short, pa.string()))


def to_text(cells: pa.Array, kind: str, keep_dash: bool = False) -> Text:
    """Return cells in their kind's letter case; null where they are missing."""
    names, codes = distinct_text(cells)
    lower = pc.utf8_lower(names)
    marks = {""} if kind == "verbatim" else {*MISSING} - {"-" if keep_dash else None}
    missing = is_in(lower, list(marks))
    if kind == "address":
        return Text(_without(_shortest(lower), missing), codes)
    if kind in ("lower", "upper"):
        names = pc.ascii_rtrim(pc.utf8_upper(names) if kind == "upper" else lower, ".")
    names = pc.replace_substring_regex(names, r"^(-?\d+)[.,]0*$", r"\1")  # 1.0 is 1
    return Text(_without(names, missing), codes)


def to_ids(cells: pa.Array, kind: str, decimal: str) -> pa.Array:
    """Return ids as text or as exact whole numbers; null where there is none."""
    if kind == "id":
        cells = _tidy(cells)
        return _without(cells, is_in(cells, MISSING))
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.uint64())
    numbers, _ = to_numbers(cells, decimal=decimal)
    known = (numbers >= 0) & (numbers < 2**64)
    return pa.array(np.where(known, numbers, 0).astype(np.uint64), mask=~known)


def to_ports(numbers: NDArray[Any]) -> Any:
    """Return ports as nullable integers; NaN and negative numbers are missing."""
    ports = np.fmax(numbers, 0, out=np.empty(len(numbers), np.int32), casting="unsafe")
    return pd.arrays.IntegerArray(ports, ~(numbers >= 0))
