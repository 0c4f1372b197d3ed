"""Tables and logs that were joined, shipped or changed on their way."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_advnids.datasets import iter_flows, make_flows, read_flows
from sklearn_advnids.datasets._tables import _files

FAULTS = Path(__file__).parent / "faults"


@pytest.fixture(params=[False, True], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(_files, "_HEAD_SIZE", 700)
        monkeypatch.setattr(_files, "_BLOCK_SIZE", 300)


def test_fields_change(blocks):
    flows = read_flows(FAULTS / "zeek_fields_change.log")
    assert flows.data["orig_ip_bytes"].tolist() == list(range(420, 428))
    assert flows.connections["id"].tolist() == [f"C000{n}" for n in range(8)]


def test_header_changes_order(blocks, write):
    text = (FAULTS / "header_changes_order.csv").read_text()
    flows = read_flows(write(text * 20))
    assert (flows.data["sbytes"].tolist(), flows.skipped) == ([420, 460, 500] * 20, {})


def test_joined_tables_that_differ(blocks, tables, write):
    rows = tables.samples["unsw"]
    whole, short = tables.text(rows), tables.text([row[4:] for row in rows], ";")
    flows = read_flows(write(whole + "\ufeff" + short.upper()))
    np.testing.assert_equal(flows.data["sport"].values, [101, 101, 53, *[np.nan] * 3])
    assert flows.connections["id"].tolist() == list(range(6))
    with pytest.warns(UserWarning, match="Only a later header.*'sport'"):
        assert read_flows(write(short + whole)).data.shape == (6, 41)
    with pytest.raises(ValueError, match="begins as UNSW-NB15 and goes on as CICFlow"):
        read_flows(write(whole + tables.text(tables.samples["cicids"])))


def test_unset_marker(write):
    text = (FAULTS / "zeek_unset_marker.log").read_text()
    flows = read_flows(write(text.replace("ssl", "(unset)", 1)))
    np.testing.assert_equal(flows.data["duration"].values, [0.5, np.nan, 0.5])
    assert flows.data["service"].isna().tolist() == [True, False, False]


@pytest.mark.parametrize("name", ["zeek_corelight_red.json", "eve_behind_syslog.log"])
def test_shipped_logs(name):
    flows = read_flows(FAULTS / name, features="common")
    assert (flows.data["destination_bytes"].tolist(), flows.skipped) == ([1168] * 3, {})


def test_label_comes_late():
    flows = read_flows(FAULTS / "zeek_label_comes_late.json.gz")
    np.testing.assert_equal(flows.target, [np.nan] * 600 + [1] * 5)
    assert flows.attack[-1] == "PortScan"


def test_label_comes_late_as_a_number(blocks, write):
    early = (FAULTS / "zeek_corelight_red.json").read_text() * 70
    flows = read_flows(write(early + early.replace("}", ', "Label": 1}')))
    np.testing.assert_equal(flows.target, [np.nan] * 210 + [1] * 210)


def test_labels_in_other_words():
    flows = read_flows(FAULTS / "benign_spelled_otherwise.csv")
    assert flows.target.tolist() == [0, 0, 0, 1]
    flows = read_flows(FAULTS / "placeholder_label.csv")
    assert (flows.data.shape, len(flows.edges), flows.target) == ((3, 79), 3, None)


def test_a_column_that_kept_its_points(write):
    text = "dur;sload;dload;sbytes;sttl\n0,5;1.234;0,25;4;5\n1,5;1.2345;0,75;4;5\n"
    assert read_flows(write(text)).data["sload"].tolist() == [1.234, 1.2345]


def test_ids_are_exact(tables, write):
    ids = [2**63 - 1, 2**53 + 1]
    text = tables.json([tables.event(flow_id=one) for one in ids])
    assert read_flows(write(text)).connections["id"].tolist() == ids


def test_one_warning_for_all_chunks(blocks, tables, write):
    path = write(tables.raw(*[{}, {"dur": "x"}, {"dur": "1,2"}] * 5))
    with pytest.warns(UserWarning, match="10 of 15 flows") as caught:
        chunks = list(iter_flows(path, 2))
    assert len(caught) == 1
    ids = [one for chunk in chunks for one in chunk.connections["id"]]
    assert ids == [0, 3, 6, 9, 12]


def test_file_objects(tables, write):
    path = write(tables.samples["unsw"])
    expected, content = read_flows(path), path.read_bytes()
    with path.open("rb") as file:
        tables.assert_same(read_flows(file), expected)
        assert not file.closed
    midway = io.BytesIO(b"\0\0" + content)
    midway.seek(2)
    tables.assert_same(read_flows(midway), expected)
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        tables.assert_same(read_flows(pipe), expected)
    for wrong in (io.StringIO("a"), content, 3):
        with pytest.raises(TypeError, match="binary mode"):
            read_flows(wrong)


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_arrows_codecs(tables, write, codec):
    path = write(tables.samples["unsw"])
    packed = pa.compress(path.read_bytes(), codec, asbytes=True)
    tables.assert_same(read_flows(write(packed, "packed")), read_flows(path))
    with pytest.raises(ValueError, match="cut is damaged or cut off"):
        read_flows(write(packed[:-20], "cut"))


def test_frames_are_left_alone(tables):
    header, *rows = tables.samples["unsw"]
    frame = pd.DataFrame(rows, columns=header, index=[7, 7, 3])
    frame = frame.assign(dur=0.5, sport=[80, "0x50", None])
    before, flows = frame.copy(), read_flows(frame)
    np.testing.assert_equal(flows.data["sport"].values, [80, 80, np.nan])
    flows.data.loc[0, "dur"] = 9
    pd.testing.assert_frame_equal(frame, before)
    assert read_flows(frame[:0]).data.shape == (0, 43)


NUMBERS = (
    st.floats(allow_nan=False, allow_infinity=False).map(str)
    | st.from_regex(r"-?[0-9]{1,20}(\.[0-9]{0,20})?", fullmatch=True)
    | st.sampled_from(["", "-", " ", ".5", "NaN", "Infinity", " 7", '"7"'])
)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@settings(max_examples=25, deadline=None)
@given(st.lists(NUMBERS, min_size=1, max_size=8))
def test_numbers_are_read_as_python_reads_them(end, cells):
    lines = [f"1,{cell},3,4,tçp,{cell}" for cell in cells]
    text = end.join(["dur,sbytes,dbytes,sttl,proto,smean", *lines, ""])
    data = read_flows(io.BytesIO(text.encode())).data
    blank = ("", "-", " ", "Infinity")
    expected = [np.nan if cell in blank else float(cell.strip('"')) for cell in cells]
    np.testing.assert_array_equal(data[["sbytes", "smean"]].T, [expected] * 2)
    assert data["proto"].tolist() == ["tçp"] * len(cells)


def test_broken_numbers_and_letters(tables, write):
    for fault in ({"dur": "1,2"}, {"dur": "1.2.3"}):
        with pytest.warns(UserWarning, match="1 of 3 flows"):
            assert len(read_flows(write(tables.raw({}, fault, {}))).data) == 2
    text = tables.text(tables.raw({"attack_cat": "a~", "Label": "1"})).encode()
    assert read_flows(write(text.replace(b"~", b"\xe9"))).attack.tolist() == ["a\ufffd"]


@pytest.mark.parametrize("note", ["", "x" * 600_000, '"'], ids=["", "long", "quote"])
def test_wide_table_of_many_addresses_equals_pandas(note):
    table = make_flows(4000, random_state=0).data
    table["srcip"] = [f"2001:DB8::{n % 1500:X}" if n % 7 else "-" for n in table.index]
    table["dstip"], table["note"] = "192.0.2.1", ""
    table.loc[3000, "note"] = note
    text = table.to_csv().encode()
    expected = pd.read_csv(io.BytesIO(text), low_memory=False)
    flows = read_flows(io.BytesIO(text))
    pd.testing.assert_frame_equal(
        flows.data,
        expected[list(flows.data)],
        check_dtype=False,
        check_categorical=False,
    )
    sources = expected["srcip"].str.lower().mask(expected["srcip"] == "-")
    pd.testing.assert_series_equal(
        flows.connections["source"], sources.astype("category"), check_names=False
    )
