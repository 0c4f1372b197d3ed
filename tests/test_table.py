import numpy as np
import pandas as pd
import polars as pl
import pytest

from sklearn_advnids._table._cells import Table
from sklearn_advnids._table._columns import find_columns
from sklearn_advnids._table._levels import UNSEEN


@pytest.fixture(params=[1, 20], ids=["by rows", "by columns"])
def repeats(request):
    return request.param


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame])
def read(request, repeats):
    def codes(trained, new):
        levels = Table.read(request.param({"proto": trained})).levels
        table = Table.read(request.param({"proto": new * repeats}), levels)
        return table.values[: len(new), 0].tolist()

    return codes


def test_levels_match_in_any_letter_case(read):
    assert read(["tcp", "udp"], ["TCP", " Udp", "sctp"]) == [0, 1, UNSEEN]
    assert read(["CON", "FIN"], ["fin"]) == [1]


def test_letter_case_counts_where_it_has_a_meaning(read):
    assert read(["D", "S", "d"], ["d", "s"]) == [2, UNSEEN]
    assert read(["S", "ShADad"], ["ShAdaD"]) == [UNSEEN]


def test_numbers_in_place_of_text_name_the_column(read):
    with pytest.raises(ValueError, match=r"'proto' held text.*numbers such as \[6"):
        read(["47", "tcp", "udp"], [6, 17])
    assert read(["53", "80", "any"], [80.0, 22.0]) == [1, UNSEEN]
    assert read(["tcp", "udp"], ["47"]) == [UNSEEN]


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_column_that_is_all_missing_reads_as_missing(read, missing):
    assert np.isnan(read(["tcp", "udp"], [missing])).all()
    assert np.isnan(read([1.0, 2.0], [missing])).all()


def test_columns_are_found_by_number_by_name_and_by_any_spelling():
    names = [" Flow Bytes/s", "Label", "label"]
    assert find_columns(names, "flow_bytes_s") == [0]
    assert find_columns(names, "label") == find_columns(names, -1) == [2]
    assert find_columns(names, "LABEL") == [1, 2]
    assert find_columns(names, "flow") == find_columns(names, 3) == []


def test_numbers_that_a_reader_left_as_text_are_numbers(read):
    assert read(["0.5", "-", "3"], ["7", "0x0303", "Infinity"]) == [7, 771, np.inf]
    assert np.isnan(read([1, 2], ["-", " "])).all()
    assert read(["-", "-"], ["http", "-"]) == [UNSEEN, 0]


def test_categories_are_levels_even_if_they_are_numbers():
    ports = pd.DataFrame({"port": ["53", "80"]}, dtype="category")
    for X in ports, pl.from_pandas(ports):
        assert Table.read(X).levels == {0: {"53": 0, "80": 1}}
