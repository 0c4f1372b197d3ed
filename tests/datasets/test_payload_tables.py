import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_advnids.datasets import iter_payloads, read_payloads
from sklearn_advnids.datasets._tables._byte_columns import split_bytes


def test_table(tables, write):
    payloads = read_payloads(write(tables.samples["payloads"]))
    assert (payloads.data.shape, payloads.data.dtype) == ((2, 1500), np.uint8)
    assert [bytes(row).rstrip(b"\0") for row in payloads.data] == [
        b"GET /\xff",
        b"\0\n",
    ]
    assert payloads.target.tolist() == ["DoS Hulk", "BENIGN"]
    assert payloads.packets.loc[0].tolist() == [64, 1500, "tcp", 0.25]


def test_n_bytes_and_chunks(tables, write):
    path = write(tables.samples["payloads"])
    chunks = iter_payloads([path, path], 3, n_bytes=2)
    assert [bytes(chunk.data) for chunk in chunks] == [b"GE\0\nGE", b"\0\n"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["0", "14.0", ""], [0, 14, -1]),
        (
            ["benign", "Web Attack \x96 XSS", ""],
            ["BENIGN", "Web Attack - XSS", "Unknown"],
        ),
    ],
)
def test_labels(tables, write, labels, expected):
    rows = tables.payloads(*((b"a", label) for label in labels))
    assert read_payloads(write(rows)).target.tolist() == expected


def test_bytes_alone(tables, write):
    payloads = read_payloads(write([row[:6] for row in tables.samples["payloads"]]), 3)
    assert bytes(payloads.data) == b"GET\0\n\0"
    assert (payloads.target, len(payloads.packets)) == (None, 2)


@pytest.mark.parametrize("cell", ["256", "1000", "-1", "0.5", "x", ""])
def test_cells_that_are_no_bytes(tables, write, cell):
    rows = tables.payloads((b"abc", "Bot"), (b"def", "DDoS"))
    rows[1][1] = cell
    payloads = read_payloads(write(rows), 3)
    assert (bytes(payloads.data), payloads.target.tolist()) == (b"def", ["DDoS"])
    assert payloads.skipped == {"not a byte from 0 to 255": 1}


def test_blank_padding(tables, write):
    rows = tables.payloads((b"abc", "Bot"))
    rows[1][3:6] = "", "", ""
    assert bytes(read_payloads(write(rows), 5).data) == b"abc\0\0"


def test_parquet_copy(tables, write, tmp_path):
    path = write(tables.samples["payloads"])
    pd.read_csv(path).to_parquet(tmp_path / "copy")
    tables.assert_same(read_payloads(tmp_path / "copy"), read_payloads(path))


CELLS = st.integers(0, 255).map(str) | st.text("0129 -.x", max_size=4)


@settings(max_examples=300)
@given(st.lists(st.lists(CELLS, min_size=2, max_size=4), min_size=1, max_size=3))
def test_byte_columns_equal_a_plain_parse(rows):
    text = "".join(",".join(row) + "\n" for row in rows)
    split = split_bytes(text.encode(), ",", n_bytes=2, width=3)
    leading = [cell for row in rows for cell in row[:2]]
    if all(len(row) == 3 for row in rows) and all(
        cell.isdigit() and len(cell) < 4 and int(cell) < 256 for cell in leading
    ):
        assert split[0].ravel().tolist() == list(map(int, leading))
        assert split[1].decode().splitlines() == [row[2] for row in rows]
    else:
        assert split is None


def test_wrong_files_are_named(tables, net, write):
    with pytest.raises(ValueError, match=r"UNSW-NB15 table.*read_flows"):
        read_payloads(write(tables.samples["unsw"]))
    with pytest.raises(ValueError, match=r"Suricata eve table.*read_flows"):
        read_payloads(write(tables.json([tables.event()])))
    rows = tables.samples["payloads"]
    with pytest.raises(ValueError, match="lacks payload_byte_2"):
        read_payloads(write([row[:1] + row[2:] for row in rows]))
    with pytest.raises(ValueError, match="can't be joined"):
        read_payloads([write(rows), write(net.pcap([]), "capture")])


def test_real_tables_equal_pandas(data_dir):
    paths = sorted(data_dir.glob("payloads/payload_byte_csv/*"))
    payloads = read_payloads(paths)
    frame = pd.concat(map(pd.read_csv, paths))
    assert payloads.data.shape == (1412, 1500)
    np.testing.assert_array_equal(payloads.data, frame.iloc[:, :1500])
    np.testing.assert_array_equal(payloads.target, frame["label"])
