import bz2
import gzip
import io
import lzma
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.json
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sklearn_advnids.datasets import iter_flows, make_flows, read_flows
from sklearn_advnids.datasets._tables import _files


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def times(flows):
    return [str(time) for time in flows.edges["time"]]


def test_raw_unsw(tables, write):
    flows = read_flows(write(tables.raw({}, {"attack_cat": "DoS", "Label": "1"})))
    assert list(flows.data) == list(make_flows(1).data.drop(columns="rate"))
    expected = {"sport": 101, "smean": 122, "response_body_len": 125, "sinpkt": 130}
    expected |= {"ct_src_ltm": 143, "stcpb": 4244790813, "service": "-", "dur": 0.25}
    assert flows.data.loc[0, list(expected)].to_dict() == expected
    assert flows.target.tolist() == [0, 1]
    assert flows.attack.tolist() == ["Normal", "DoS"]
    start, end = pd.to_datetime([1421927414, 1421927415], unit="s")
    assert flows.edges.loc[0].tolist() == ["192.0.2.1", "198.51.100.7", start]
    connection = ["192.0.2.1", 101, "198.51.100.7", 103, "tcp", start, end, 0]
    assert flows.connections.loc[0].tolist() == connection
    assert flows.skipped == {}


def test_raw_unsw_needs_no_header(tables, write):
    rows = tables.samples["unsw"]
    tables.assert_same(read_flows(write(rows[1:], "bare")), read_flows(write(rows)))
    assert read_flows(write([row[:-2] for row in rows[1:]])).target is None


@pytest.mark.parametrize("index", [False, True])
def test_raw_unsw_with_numbered_columns(tables, write, index):
    rows = tables.samples["unsw"]
    numbered = write(pd.DataFrame(rows[1:]).to_csv(index=index), "numbered")
    tables.assert_same(read_flows(numbered), read_flows(write(rows)))


def test_results_can_be_changed_one_at_a_time(tables, write):
    flows = read_flows(write(tables.raw({})))
    flows.data.loc[0, ["dur", "sport"]] = 9
    flows.edges.loc[0, "time"] = pd.NaT
    assert flows.data.loc[0, "dur"] == 9
    assert flows.connections.loc[0].notna().all()


def test_ports(tables, write):
    ports = [
        "0xc0a8",
        "-",
        " 80 ",
        "80.0",
        "",
        "0x20205321",
        "65536",
        "-1",
        "https",
        "1.5",
        "no such service",
    ]
    with pytest.warns(UserWarning, match="5 of 11 flows.*'port out of range': 3"):
        flows = read_flows(write(tables.raw(*({"dsport": port} for port in ports))))
    np.testing.assert_equal(
        flows.data["dsport"].values, [49320, np.nan, 80, 80, np.nan, 443]
    )
    assert flows.skipped == {"port out of range": 3, "unreadable dsport": 2}


@pytest.mark.parametrize("cell", ["", " ", "  ", "NaN", "#N/A", "Infinity", "-inf"])
def test_missing_and_infinite_values_are_kept_as_nan(tables, write, cell):
    flows = read_flows(write(tables.raw({"dur": cell}, {}, {})))
    np.testing.assert_equal(flows.data["dur"].values, [np.nan, 0.25, 0.25])


def test_broken_rows_are_counted_and_spare_the_others(tables, write):
    broken = [{"dur": "fast"}, {"srcip": "#REF!", "dur": "#DIV/0!"}, {"Label": '"0'}]
    rows = tables.raw({}, *broken, {"Stime": "noon"}, {"dur": "1,2"}, {"dur": "7"})
    with pytest.warns(UserWarning, match="6 of 8 flows were skipped") as caught:
        flows = read_flows(write([*rows, rows[0], rows[1][:20]]))
    assert [warning.filename for warning in caught] == [__file__]
    assert flows.connections["id"].tolist() == [0, 6]
    assert flows.data["dur"].tolist() == [0.25, 7]
    assert flows.skipped == {
        "unreadable dur": 2,
        "unreadable time": 1,
        "unclosed quote": 1,
        "wrong number of fields": 2,
    }


def test_attack_names_have_one_spelling(tables, write):
    names = [
        " Fuzzers ",
        "Backdoors",
        "backdoor",
        "DOS",
        "Wörm X",
        "WÖRM  x",
        "",
        "4.0",
    ]
    attacks = [{"attack_cat": name, "Label": "1"} for name in names]
    flows = read_flows(write(tables.raw(*attacks, {"attack_cat": "0"})))
    expected = ["Fuzzers", "Backdoor", "Backdoor", "DoS", "Attack", "4", "Normal"]
    assert np.delete(flows.attack, [4, 5]).tolist() == expected
    assert flows.attack[4] == flows.attack[5]


@pytest.mark.parametrize(
    "dash", [b"\x96", b"\xc2\x96", b"\xef\xbf\xbd", b"\xc3\xaf\xc2\xbf\xc2\xbd", b"-"]
)
def test_mangled_dash(tables, write, dash):
    text = tables.text(tables.cicids(("6/7/2017 9:15", "Web Attack ~ XSS")))
    flows = read_flows(write(text.encode().replace(b"~", dash)))
    assert flows.attack.tolist() == ["Web Attack - XSS"]


def test_rows_without_a_verdict(tables, write):
    rows = tables.raw({}, {"Label": ""}, {"Label": "", "attack_cat": "DoS"})
    flows = read_flows(write(rows))
    assert flows.attack.tolist() == ["Normal", np.nan, "DoS"]
    np.testing.assert_equal(flows.target, [0, np.nan, 1])
    assert read_flows(write(tables.raw({"Label": ""}))).target is None


def test_either_label_column_is_enough(tables, write):
    rows = tables.samples["unsw"]
    assert read_flows(write([row[:-1] for row in rows])).target.tolist() == [0, 1, 0]
    flows = read_flows(write([row[:-2] + row[-1:] for row in rows]))
    assert (flows.target.tolist(), flows.attack) == ([0, 1, 0], None)


def test_cicids(tables, write):
    flows = read_flows(write(tables.samples["cicids"]))
    assert flows.data.loc[0].to_dict() == {
        "source_port": 4965,
        "destination_port": 80,
        "protocol": 6,
        "flow_duration": 1500000,
        "total_fwd_packets": 3,
        "flow_bytes_s": 8991.5,
        "fwd_header_length": 72,
        "down_up_ratio": 2,
        "init_win_bytes_forward": -1,
    }
    assert flows.attack.tolist() == ["DDoS", "Normal"]
    assert flows.ignored_columns == ["Flow ID", "Fwd Header Length"]
    assert flows.connections.loc[0, "protocol"] == "tcp"
    assert flows.connections.loc[0, "end"] == pd.Timestamp("2017-07-06 15:56:01.5")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("6/7/2017 8:59", "2017-07-06 08:59:00"),
        ("6/7/2017 12:30", "2017-07-06 12:30:00"),
        ("6/7/2017 1:00", "2017-07-06 13:00:00"),
        ("03/07/2017 05:01:58", "2017-07-03 17:01:58"),
        ("6/7/2017 3:56:00 PM", "2017-07-06 15:56:00"),
        ("06.07.2017 03:56", "2017-07-06 15:56:00"),
        ("06-07-17 3:56", "2017-07-06 15:56:00"),
        ("7/6/2017 3:56", "2017-07-06 15:56:00"),
        ("2017-06-07 03:56:00", "2017-07-06 15:56:00"),
        ("2017-07-06T15:56:00", "2017-07-06 15:56:00"),
        ("6 Jul 2017 3:56", "2017-07-06 15:56:00"),
        ("42922.1638888889", "2017-07-06 15:56:00"),
        ("01/02/2024 03:56:00 AM", "2024-02-01 03:56:00"),
    ],
)
def test_cicids_times(tables, write, cell, expected):
    assert times(read_flows(write(tables.cicids((cell, "Bot"))))) == [expected]


@pytest.mark.parametrize(
    "cell", ["3:56", "56:00.0", "13/13/2024 3:56", "now", "9999-01-01"]
)
def test_partial_times_are_not_filled_in(tables, write, cell):
    path = write(tables.cicids((cell, "Bot"), ("6/7/2017 9:00", "Bot")))
    with pytest.warns(UserWarning, match="1 of 2 flows"):
        flows = read_flows(path)
    assert flows.skipped == {"unreadable time": 1}


@pytest.mark.parametrize(
    "cell",
    ["1421927414000", "1.421927414e9", "2015-01-22T13:50:14+02:00", "1/22/15 11:50:14"],
)
def test_other_times(tables, write, cell):
    flows = read_flows(write(tables.raw({"Stime": cell})))
    assert times(flows) == ["2015-01-22 11:50:14"]


def test_ambiguous_dates_need_day_first(tables, write):
    path = write(tables.raw({"Stime": "01/02/2015 10:00"}))
    with pytest.raises(ValueError, match=r"'01/02/2015 10:00'.*day_first"):
        read_flows(path)
    assert times(read_flows(path, day_first=True)) == ["2015-02-01 10:00:00"]
    assert times(read_flows(path, day_first=False)) == ["2015-01-02 10:00:00"]


def test_zeek(tables, write):
    flows = read_flows(write(tables.zeek(tables.samples["zeek"])))
    assert flows.data.loc[0].dropna().tolist() == [
        *(1032, 80, "tcp", "http", 1.5, 601, 38, "SF", 1, 0, "Sh", 22)
    ]
    assert flows.data.loc[1, ["service", "duration", "history"]].isna().all()
    assert times(flows) == ["2023-11-14 22:13:20.250000", "2023-11-14 22:13:21.500000"]
    assert (flows.target, flows.attack, flows.skipped) == (None, None, {})


@pytest.mark.parametrize("spelling", ["typed", "text", "iso", "late keys"])
def test_zeek_json_equals_tsv(tables, write, monkeypatch, spelling):
    header, *rows = tables.samples["zeek"]
    if spelling == "late keys":
        monkeypatch.setattr(_files, "_HEAD_SIZE", 250)
        rows = rows[::-1]
    text = tables.text([header, *rows])
    frame = pd.read_csv(
        io.StringIO(text), na_values="-", true_values=["T"], false_values=["F"]
    )
    if spelling == "iso":
        frame["ts"] = pd.to_datetime(frame["ts"], unit="s").dt.strftime("%FT%T.%fZ")
    records = [row.dropna().to_dict() for _, row in frame.iterrows()]
    if spelling == "text":
        records[1] = {key: str(value) for key, value in records[1].items()}
    flows = read_flows(write(tables.json(records), "json"))
    tables.assert_same(flows, read_flows(write(tables.zeek([header, *rows]))))


@pytest.mark.parametrize("gap", ["\t", "   "])
def test_labelled_zeek(tables, write, gap):
    ends = [("label", "detailed-label"), ("Malicious", "C&C"), ("benign", "Backup")]
    rows = [
        [*row[:-1], gap.join([row[-1], *end])]
        for row, end in zip(tables.samples["zeek"], ends, strict=True)
    ]
    flows = read_flows(write(tables.zeek(rows)))
    assert (flows.target.tolist(), flows.attack.tolist()) == ([1, 0], ["C&C", "Normal"])


def test_log_shippers_columns_are_not_taken_for_zeeks(tables, write):
    header, *rows = tables.samples["zeek"]
    shipped = [["source", *header], *(["conn.log", *row] for row in rows)]
    tables.assert_same(read_flows(write(shipped)), read_flows(write([header, *rows])))


def test_zeek_log_with_no_rows_yet(tables, write):
    flows = read_flows(write(tables.zeek(tables.samples["zeek"][:1])))
    assert (flows.data.shape, flows.edges.shape) == ((0, 16), (0, 3))


def test_suricata(tables, write):
    events = [tables.event(event_type="alert"), tables.event(), {"event_type": "stats"}]
    text = tables.json(events)
    flows = read_flows(write(text))
    assert flows.data.loc[0].dropna().tolist() == [
        *(48938, 445, "tcp", 2, 120, 2, "closed", 0x1B, 0x12, "established")
    ]
    assert times(flows) == ["2021-06-06 13:34:31.140759"]
    assert flows.skipped == {"not a flow event": 2}
    with pytest.warns(UserWarning, match=r"1 of 2 flows.*{'invalid JSON': 1}"):
        cut = read_flows(write(text + text[:50]))
    with pytest.warns(UserWarning, match="invalid JSON"):
        assert read_flows(write("null\n" + text)).skipped == cut.skipped
    tables.assert_same(cut, flows)
    assert cut.skipped == {"invalid JSON": 1, "not a flow event": 2}
    with pytest.warns(UserWarning, match=r"no flows.*'not a flow event': 1"):
        assert read_flows(write(tables.json(events[:1]))).data.empty


@pytest.mark.parametrize("layout", ["unsw", "cicids", "zeek"])
@pytest.mark.parametrize("dtype", [None, str, "category"])
def test_parquet_copies(tables, write, tmp_path, layout, dtype):
    path = write(tables.samples[layout])
    pd.read_csv(path, dtype=dtype).to_parquet(tmp_path / "copy")
    tables.assert_same(read_flows(tmp_path / "copy"), read_flows(path))


def test_nested_parquet(tables, write, tmp_path):
    path = write(tables.json([tables.event()]))
    pyarrow.parquet.write_table(pyarrow.json.read_json(path), tmp_path / "copy")
    tables.assert_same(read_flows(tmp_path / "copy"), read_flows(path))


def test_parquet_with_times_and_durations(tables, write, tmp_path):
    path = write(tables.samples["zeek"])
    frame = pd.read_csv(path, na_values="-")
    frame["ts"] = pd.to_datetime(frame["ts"], unit="s")
    frame["duration"] = pd.to_timedelta(frame["duration"], unit="s")
    frame.set_index("ts").to_parquet(tmp_path / "copy")
    tables.assert_same(read_flows(tmp_path / "copy"), read_flows(path))


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compressed(tables, write, module):
    path = write(tables.samples["unsw"])
    packed = module.compress(path.read_bytes())
    tables.assert_same(read_flows(write(packed, "packed")), read_flows(path))
    with pytest.raises(ValueError, match="cut is damaged or cut off"):
        read_flows(write(packed[:-20], "cut"))


def test_many_paths_and_zip_members(tables, write):
    rows = tables.samples["unsw"]
    first, second = tables.text(rows[:2]), tables.text(rows[2:], ";")
    expected = read_flows(write(rows))
    paths = iter([write(first, "a"), str(write(second, "b"))])
    tables.assert_same(read_flows(paths), expected)
    members = {"d/": "", "d/a": first, "__MACOSX/d/._a": "\0\5", "d/b": second}
    tables.assert_same(read_flows(write(zipped(members))), expected)


def test_files_that_differ(tables, write):
    rows = tables.samples["unsw"]
    paths = [write(rows, "a"), write([row[4:] for row in rows], "b")]
    with pytest.warns(UserWarning, match="Only some.*'dsport', 'source'") as caught:
        flows = read_flows(paths)
    assert caught[0].filename == __file__
    assert (flows.data.shape, flows.edges) == ((6, 41), None)
    with pytest.raises(ValueError, match=r"a is UNSW-NB15.*c is CICFlowMeter"):
        read_flows([paths[0], write(tables.samples["cicids"], "c")])


@pytest.mark.filterwarnings("ignore:.* flows were skipped")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(
    cells=st.lists(st.floats(allow_infinity=False, allow_nan=False) | st.just("x")),
    chunk_size=st.integers(1, 5),
)
def test_chunks_hold_every_number_exactly(
    tables, write, monkeypatch, cells, chunk_size
):
    monkeypatch.setattr(_files, "_HEAD_SIZE", 500)
    monkeypatch.setattr(_files, "_BLOCK_SIZE", 700)
    cells = [*cells, 1.0]
    path = write(tables.raw(*({"dur": str(cell)} for cell in cells)))
    chunks = list(iter_flows(path, chunk_size))
    values = [value for chunk in chunks for value in chunk.data["dur"]]
    assert values == [cell for cell in cells if cell != "x"]
    assert all(len(chunk.attack) == chunk_size for chunk in chunks[:-1])
    skipped = sum((Counter(chunk.skipped) for chunk in chunks), Counter())
    assert skipped == Counter({"unreadable dur": cells.count("x")})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        ("payload_byte_1,label\n1,0\n", "Payload-Byte table.*read_payloads"),
        ("#path\tdns\n#fields\tts\tuid\tproto\tquery\n", "Zeek dns log"),
        ("<!DOCTYPE html><title>Sign in</title>", "HTML"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("name,age\nAda,36\n", "no known header.*'name,age'"),
        ('[\n  {\n    "ts": 1\n  }\n]', "JSON that begins"),
        (bytes(range(1, 256)) + bytes(9), "binary file"),
        (zipped({"xl/workbook.xml": "<x/>"}), "workbook; save it as CSV"),
        (zipped({"X.npy": b"\x93NUMPY"}), "X.npy in .* is a NumPy array"),
        (gzip.compress(b"a.csv".ljust(257, b"\0") + b"ustar"), "tar archive"),
        (b"PAR1 and no more", "damaged"),
        ("dur,sbytes,dbytes,sttl,dttl\n1 s,2,3,4,5\n", "no row.*'unreadable dur': 1"),
        (gzip.compress(b"1," * 2**23), "line longer than the limit of 1,048,576"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_wrong_files_are_named(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_flows(write(content))


def test_wrong_paths(tmp_path):
    with pytest.raises(FileNotFoundError):
        iter_flows(tmp_path / "absent")
    with pytest.raises(IsADirectoryError, match="is a folder"):
        read_flows(tmp_path)
    with pytest.raises(ValueError, match="No file"):
        read_flows(tmp_path.glob("*.csv"))


@pytest.mark.parametrize(
    ("pattern", "shape"),
    [
        ("zeek_*", (123761, 16)),
        ("suricata_*", (3512, 15)),
        ("cicids2017_flows_*", (1021, 79)),
        ("cicids2017_ml_*", (21999, 77)),
        ("unsw_raw_*", (47331, 43)),
        ("UNSW_*", (82332, 42)),
    ],
)
def test_real_files(data_dir, pattern, shape):
    each = [read_flows(path) for path in data_dir.glob(f"flows/{pattern}")]
    assert pd.concat([flows.data for flows in each]).shape == shape
    assert all(flows.skipped.keys() <= {"not a flow event"} for flows in each)


def test_partition_equals_pandas(data_dir):
    path = data_dir / "flows/UNSW_NB15_training-set.zip"
    flows, frame = read_flows(path), pd.read_csv(path)
    expected = frame.drop(columns=["id", "attack_cat", "label"])
    assert list(flows.data) == list(expected)
    expected["state"] = frame["state"].str.upper()
    pd.testing.assert_frame_equal(
        flows.data.astype(expected.dtypes), expected, rtol=1e-12
    )
    assert (flows.target == frame["label"]).all()
    assert (flows.attack == frame["attack_cat"]).all()
