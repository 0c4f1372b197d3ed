"""Opening a table of some layout, or saying what the file is instead."""

import re

from sklearn_advnids._table._columns import plain_name
from sklearn_advnids.datasets._layouts._sensors import all_sensors
from sklearn_advnids.datasets._tables._clean import open_table
from sklearn_advnids.datasets._tables._files import File, FileError, blaming
from sklearn_advnids.datasets._tables._headers import SEPARATORS
from sklearn_advnids.datasets._tables._parser import Options, Parser, UnknownTableError


def _describe(head: str, options: Options) -> str:
    """Say what a file that begins so is, as far as it shows."""
    start = head.strip().partition("\n")[0][:80]
    if not start:
        return "is empty."
    if len(options.schemas) == 1:
        (layout,) = options.schemas
        cells = set(map(plain_name, re.split(f"[{SEPARATORS}\n]", head)))
        spellings = layout.spellings().values()
        absent = [
            keys[0] for keys in spellings if cells.isdisjoint(map(plain_name, keys))
        ]
        expected = absent or [keys[0] for keys in spellings]
        return f"lacks the columns {expected} of {layout.name}. It begins {start!r}."
    if zeek := re.search(r"^#path\s(?!conn\b)(\w+)", head, re.MULTILINE):
        return f"is a Zeek {zeek[1]} log; read_flows reads conn logs."
    if "\0" in head:
        what = "a binary file of an unknown kind"
    elif re.match("<[!?a-zA-Z]", start):
        what = "an HTML or XML page, as a failed download leaves"
    elif start[0] in "[{":
        what = (
            f"JSON that begins {start!r}, not one known flow on each line "
            "(jq -c '.[]' makes such lines of an array)"
        )
    else:
        what = f"a table or text with no known header (it begins {start!r})"
    known = ", ".join(sensor.name for sensor in all_sensors())
    return (
        f"is {what}. The known layouts are {known}. For a table of your own, pass "
        "read_flows a Layout."
    )


def open_known_table(file: File, options: Options) -> Parser:
    """Return the parser of a file whose layout is among the options."""
    with blaming(file.name):
        try:
            return open_table(file, options)
        except UnknownTableError as error:
            raise FileError(_describe(str(error), options)) from None
