"""What the tables of every file format have in common."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import Any

from sklearn_advnids.datasets._layouts._layout import recognise
from sklearn_advnids.datasets._tables._files import FileError

Cells = dict[str, Any]  # Arrow arrays, under our names for the columns


def unknown_table(head: str) -> FileError:
    """Return an error that says what a file that begins so is, as far as it shows."""
    start = head.strip().partition("\n")[0][:80]
    if not start:
        return FileError("is empty.")
    if zeek := re.search(r"^#path\s(?!conn\b)(\w+)", head, re.MULTILINE):
        return FileError(f"is a Zeek {zeek[1]} log; read_flows reads conn logs.")
    if "\0" in head:
        what = "a binary file of an unknown kind"
    elif start.startswith("<"):
        what = "an HTML or XML page, as a failed download leaves"
    elif start[0] in "[{":
        what = (
            f"JSON that begins {start!r}, not one flow on each line (jq -c '.[]' "
            "makes such lines of an array)"
        )
    else:
        what = f"a table or text with no known header (it begins {start!r})"
    return FileError(
        f"is {what}. read_flows reads UNSW-NB15, CICIDS2017, Zeek conn logs and "
        "Suricata eve logs; read_payloads reads Payload-Byte tables, pcap and pcapng."
    )


class Table(ABC):
    """A table of a known layout, to be parsed one block at a time."""

    decimal = "."

    def __init__(self, header: list[str], blocks: Iterator[Any]) -> None:
        layout = recognise(header)
        if layout is None:
            raise unknown_table(",".join(header))
        self.layout, self.blocks = layout, blocks
        self.positions = layout.match(header)
        used = set(self.positions.values())
        self.ignored = [
            name for at, name in enumerate(header) if name and at not in used
        ]

    @abstractmethod
    def parse(self, block: Any, skipped: Counter[str]) -> Cells:
        """Return the known columns of a block, and count the rows left out.

        Several threads call this at once.
        """
