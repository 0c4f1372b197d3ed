"""A table gives the same result however people and spreadsheets save it."""

import re

import pytest

from sklearn_advnids.datasets import read_flows, read_payloads


def join(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def each(rows, change):
    return [[change(cell) for cell in row] for row in rows]


def numbers(rows, decimal, thousands=""):
    def spell(cell):
        if not re.fullmatch(r"-?\d+(\.\d+)?", cell):
            return cell
        whole, point, fraction = cell.partition(".")
        whole = f"{int(whole):,}".replace(",", thousands)
        return whole + (decimal + fraction if point else "")

    return each(rows, spell)


def quoted(rows):
    return each(rows, '"{}"'.format)


def padded(rows, *cells):
    return [*cells, *[""] * (len(rows[0]) - len(cells))]


WAYS = {
    "semicolons": lambda rows: join(rows, ";"),
    "tabs": lambda rows: join(rows, "\t"),
    "bars": lambda rows: join(rows, "|"),
    "spaces": lambda rows: join(each(rows, " {}\xa0".format)),
    "quotes": lambda rows: join(quoted(rows)),
    "windows": lambda rows: join(rows, end="\r\n").encode("utf-8-sig"),
    "old mac": lambda rows: join(rows, end="\r"),
    "utf-16": lambda rows: join(rows, "\t").encode("utf-16"),
    "no last line end": lambda rows: join(rows).rstrip(),
    "upper header": lambda rows: join(each(rows[:1], str.upper) + rows[1:]),
    "decimal comma": lambda rows: join(numbers(rows, ","), ";"),
    "quoted decimal comma": lambda rows: join(quoted(numbers(rows, ","))),
    "thousands points": lambda rows: join(numbers(rows, ",", "."), ";"),
    "thousands spaces": lambda rows: join(numbers(rows, ",", "\u202f"), ";"),
    "thousands commas": lambda rows: join(quoted(numbers(rows, ".", ","))),
    "whole with point": lambda rows: join(
        each(rows, lambda cell: cell + ".0" * cell.isdigit())
    ),
    "empty rows": lambda rows: join(
        [[], *rows[:2], [" "], padded(rows), *rows[2:], []]
    ),
    "bare separators": lambda rows: join([*rows, padded(rows)]),
    "title": lambda rows: join([["sep=,"], padded(rows, "Report"), [], *rows]),
    "totals": lambda rows: join([*rows, padded(rows, "Total", "12", "34")]),
    "empty last column": lambda rows: join(rows, end=",\n"),
    "empty last cells": lambda rows: join(rows[:1]) + join(rows[1:], end=",\n"),
    "index": lambda rows: join([[str(n or ""), *row] for n, row in enumerate(rows)]),
    "notes": lambda rows: (
        join(rows[:1], end=",notes\n") + join(rows[1:], end=',"a\nb"\n')
    ),
    "reversed": lambda rows: join([row[::-1] for row in rows]),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("layout", ["unsw", "cicids", "zeek", "payloads"])
def test_same_result(tables, write, layout, way):
    rows = tables.samples[layout]
    if (layout, way) == ("cicids", "reversed"):
        rows = [row[:10] + row[11:] for row in rows]  # without the repeated column
    read = read_payloads if layout == "payloads" else read_flows
    result = read(write(WAYS[way](rows), "again"))
    tables.assert_same(result, read(write(rows)))
    assert result.skipped == ({"totals row": 1} if way == "totals" else {})


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_letter_case_of_values(tables, write, case):
    rows = tables.samples["unsw"]
    again = read_flows(write(each(rows, case), "again"))
    tables.assert_same(again, read_flows(write(rows)))


@pytest.mark.parametrize("kept", ["", "#"])
def test_zeek_log_with_semicolons(tables, write, kept):
    log = tables.zeek(tables.samples["zeek"])
    lines = [
        line if line[0] == kept else line.replace("\t", ";")
        for line in log.splitlines(keepends=True)
    ]
    tables.assert_same(
        read_flows(write("".join(lines), "again")), read_flows(write(log))
    )


def test_ambiguous_numbers_need_decimal(write):
    path = write("dur;sbytes;dbytes;sttl;dttl\n1,234;2;3;4;5\n")
    with pytest.raises(ValueError, match=r"1,234.*Pass decimal="):
        read_flows(path)
    assert read_flows(path, decimal=",").data.loc[0, "dur"] == 1.234
    assert read_flows(path, decimal=".").data.loc[0, "dur"] == 1234
