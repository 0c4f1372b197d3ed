"""Opening a table of some layout, or saying what the file is instead."""

import re
from collections.abc import Iterator

from sklearn_advnids._vocabulary import plain_name
from sklearn_advnids.datasets._layouts._sensors import all_sensors
from sklearn_advnids.datasets._tables import _files as files
from sklearn_advnids.datasets._tables import _json_lines as json_lines
from sklearn_advnids.datasets._tables import _parser as base
from sklearn_advnids.datasets._tables._delimited import open_delimited
from sklearn_advnids.datasets._tables._parser import Options, Parser


def _describe(head: str, options: Options) -> str:
    """Say what a file that begins so is, as far as it shows."""
    start = head.strip().partition("\n")[0][:80]
    if not start:
        return "is empty."
    if len(options.schemas) == 1:
        (layout,) = options.schemas
        cells = set(map(plain_name, re.split(r"[,;\t|\n]", head)))
        spellings = layout.spellings().values()
        absent = [keys for keys in spellings if cells.isdisjoint(map(plain_name, keys))]
        expected = [keys[0] for keys in absent or spellings]
        return f"lacks the columns {expected} of {layout.name}. It begins {start!r}."
    if zeek := re.search(r"^#path\s(?!conn\b)(\w+)", head, re.MULTILINE):
        return f"is a Zeek {zeek[1]} log; read_flows reads conn logs."
    if "\0" in head:
        what = "a binary file of an unknown kind"
    elif re.match("<[!?a-zA-Z]", start):
        what = "an HTML or XML page, as a failed download leaves"
    elif start[0] in "[{":
        what = f"JSON that begins {start!r}, not a known flow in each object"
    else:
        what = f"a table or text with no known header (it begins {start!r})"
    known = ", ".join(sensor.name for sensor in all_sensors())
    return (
        f"is {what}. The known layouts are {known}. For a table of your own, pass "
        "read_flows a Layout."
    )


def _open(file: files.File, options: Options) -> Parser:
    if file.kind != files.TEXT:
        return base.open_typed(file, options)
    blocks = files.text_blocks(file)
    if (head := next(blocks, "")).strip("[] \n") == "No matching flows":
        head = "ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt\n"  # nfdump's header
    if json_lines.BEGINNING.match(head):
        return json_lines.JsonParser(head, blocks, options)
    return open_delimited(head, blocks, options)


def open_tables(
    sources: list[files.Source], options: Options, of_payloads: bool = False
) -> Iterator[tuple[str, Parser]]:
    """Yield the name and the parser of each file, which holds flows or payloads."""
    for file in files.open_files(sources):
        with files.blaming(file.name):
            try:
                parser = _open(file, options)
            except base.UnknownTableError as error:
                raise files.FileError(_describe(str(error), options)) from None
            if (parser.schema.name == "Payload-Byte") != of_payloads:
                reader = "read_flows" if of_payloads else "read_payloads"
                raise files.FileError(f"is a {parser.schema.name} table. Use {reader}.")
        yield file.name, parser
