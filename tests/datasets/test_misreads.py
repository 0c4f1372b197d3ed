"""Files and cells that are easily taken for something else."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from sklearn_advnids.datasets import iter_flows, iter_payloads, make_flows, read_flows

FAULTS = Path(__file__).parent / "faults"


def common(*sources, **options):
    files = [
        io.BytesIO(one.encode()) if isinstance(one, str) else one for one in sources
    ]
    flows = read_flows(files, features="common", **options)
    return flows.data.join(flows.edges)


def times(table):
    return list(map(str, read_flows(table).edges["time"]))


def as_table(rows):
    return pd.DataFrame(rows[1:], columns=rows[0])


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        (
            "nprobe_dual_stack.csv",
            "source",
            ["192.0.2.10", "2001:db8::10", "2001:db8::11"],
        ),
        ("nprobe_switched.csv", "duration", [2, 2, 2]),
        ("netflow_long_flow.csv", "duration", [4000]),
        ("zeek_interim_records.json", "source_bytes", [920, 7_000_000]),
        ("zeek_from_splunk.csv", "source", ["192.0.2.9", "192.0.2.10", "192.0.2.11"]),
        ("zeek_saved_by_pandas.csv", "duration", [1.5, 0, 1.5, 1.5]),
        ("eve_netflow_only.json", "destination_packets", [7, 7]),
    ],
)
def test_files(name, column, expected):
    assert common(FAULTS / name)[column].tolist() == expected


@pytest.mark.parametrize("milliseconds", [4_000_000, 4_290_000])
def test_a_long_flow_has_not_wrapped(milliseconds):
    table = pd.read_csv(FAULTS / "netflow_long_flow.csv")
    table["FLOW_DURATION_MILLISECONDS"] = milliseconds
    assert common(table)["duration"].item() == milliseconds / 1000


def test_an_empty_file_among_others():
    with pytest.warns(UserWarning, match="empty.*hour2_empty") as caught:
        assert len(common(*sorted(FAULTS.glob("hour*")))) == 3
    assert len(caught) == 1


def test_chunks_run_on_and_none_is_empty(tables, write):
    made = make_flows(25, random_state=0)
    table = made.data.assign(srcip="192.0.2.1", dstip="192.0.2.2", stime=1.7e9)
    chunks, whole = list(iter_flows(table, 10)), read_flows(table)
    for name in ("data", "edges", "connections"):
        assert pd.concat([one[name] for one in chunks]).index.equals(whole[name].index)
    assert list(iter_flows(write(tables.zeek(tables.samples["zeek"][:1])))) == []


def test_chunks_of_payloads_run_on(tables, write):
    rows = tables.samples["payloads"]
    chunks = iter_payloads(write(rows), 1)
    assert [one.packets.index.item() for one in chunks] == list(range(len(rows) - 1))
    assert list(iter_payloads(write(rows[:1], "none"))) == []


def test_reading_a_log_loads_no_numba():
    code = (
        "import sys; from sklearn_advnids.datasets import read_flows\n"
        "for path in sys.argv[1:]: read_flows(path, features='common')\n"
        "sys.exit('numba' in sys.modules)"
    )
    names = ("hour1.log", "nprobe_switched.csv", "eve_netflow_only.json")
    command = [sys.executable, "-c", code, *(FAULTS / name for name in names)]
    assert subprocess.run(command, cwd=FAULTS.parents[2]).returncode == 0


def test_interim_reports(tables):
    text = (FAULTS / "zeek_interim_records.json").read_text()
    short, *interim, final = text.splitlines(keepends=True)
    assert common(short, *interim)["source_bytes"].tolist() == [920, 6_000_000]

    def log(lines, path):
        table = pd.read_json(io.StringIO("".join(lines)), lines=True).iloc[:, 1:]
        return tables.zeek([list(table), *table.astype(str).to_numpy().tolist()], path)

    flows = common(log([short, final], "conn"), log(interim, "conn_long"))
    assert flows["source_bytes"].tolist() == [920, 7_000_000]


@pytest.mark.parametrize("tag", ["@stream", "unknown tag"])
def test_zeeks_other_logs_in_the_same_file(tables, tag):
    text = (FAULTS / "zeek_interim_records.json").read_text()
    conn = json.loads(text.splitlines()[0].replace("_path", tag))
    dns = dict(list(conn.items())[:8]) | {tag: "dns", "query": "example.org"}
    text = tables.json([dns] * 500 + [conn, {tag: "stats", "ts": 1}])
    flows = read_flows(io.BytesIO(text.encode()))
    assert (len(flows.data), flows.skipped) == (1, {"not a flow event": 501})


def test_all_of_apt29s_logs(data_dir):
    assert len(common(data_dir / "networks/apt29_all_streams.json.gz")) == 1172


@pytest.mark.parametrize(
    ("proto", "history", "is_turned"),
    [
        ("udp", "^dD", True),
        ("udp", "D^d", True),
        ("udp", "Dd", False),
        ("tcp", "^hsHaA", True),
        ("tcp", "^hADad", False),
        ("tcp", "Ss", False),
    ],
)
def test_zeeks_swap_is_undone(proto, history, is_turned):
    table = pd.read_csv(FAULTS / "zeek_saved_by_pandas.csv")[:2]
    table.loc[0, ["proto", "history"]] = proto, history
    flows = common(table)[["source", "destination_port", "source_bytes"]]
    first = ["198.51.100.7", 50000, 4370] if is_turned else ["192.0.2.10", 443, 920]
    assert flows.to_numpy().tolist() == [first, ["192.0.2.11", 443, 60]]
    native = read_flows(table).data.loc[0, ["history", "orig_bytes"]].tolist()
    assert native == ([history.swapcase(), 4000] if is_turned else [history, 500])


def test_a_lone_dns_answer_belongs_to_its_sender():
    table = pd.read_csv(FAULTS / "zeek_saved_by_pandas.csv")[:2]
    cells = ["proto", "history", "orig_pkts", "resp_pkts", "resp_ip_bytes"]
    table.loc[0, cells] = "udp", "D^", 1, 0, 0
    flow = common(table).loc[0, ["source", "source_packets", "destination_packets"]]
    assert flow.tolist() == ["198.51.100.7", 1, 0]


@pytest.mark.parametrize(
    "cells",
    [
        ["03/11/2025 23:00", "03/12/2025 01:00"],
        ["03/11/2025 11:00:00 PM", "03/12/2025 01:00:00 AM"],
        ["03/12/2025 11:00:00 PM", "03/13/2025 01:00:00 AM"],
    ],
)
def test_cicflowmeter_saved_with_the_month_first(tables, cells):
    table = as_table(tables.cicids(*((cell, "Bot") for cell in cells)))
    with pytest.raises(ValueError, match="day_first"):
        read_flows(table)
    span = read_flows(table, day_first=False).edges["time"].diff().iloc[1]
    assert span == pd.Timedelta("2h")


@pytest.mark.parametrize(
    "cell",
    [
        "2024-10-27 04:30:00 GMT+0200",
        "2024-10-27 04:30:00 UTC+2",
        "2024-10-26 21:30:00 GMT-05:00",
        "Sun Oct 27 2024 04:30:00 GMT+0200 (Central European Summer Time)",
        "Oct 27, 2024 @ 02:30:00.000",
        "202410270230",
        "20241027023000",
    ],
)
def test_times(tables, cell):
    assert times(as_table(tables.raw({"Stime": cell}))) == ["2024-10-27 02:30:00"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [("45592.1", "spreadsheet's days"), ("24-10-27 02:30:00", "year that comes first")],
)
def test_times_that_are_open(tables, cell, message):
    with pytest.raises(ValueError, match=message):
        read_flows(as_table(tables.raw({"Stime": cell})))


def test_a_clock_that_starts_at_zero(tables):
    table = as_table(tables.raw({"Stime": "1.5"}, {"Stime": "45592"}))
    assert times(table) == ["1970-01-01 00:00:01.500000", "1970-01-01 12:39:52"]


def test_labels_of_1_and_minus_1(tables):
    table = as_table(tables.raw({"Label": "1"}, {"Label": "-1"}))
    with pytest.raises(ValueError, match="benign_label"):
        read_flows(table)
    assert read_flows(table, benign_label=1).target.tolist() == [0, 1]
    assert read_flows(table, benign_label=-1).target.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("cell", "name"),
    [("tcp6", "tcp"), ("TCP (6)", "tcp"), ("17 (UDP)", "udp"), ("quic", "quic")],
)
def test_protocols_keep_their_port(tables, cell, name):
    flows = common(as_table(tables.raw({"proto": cell})))
    assert flows.iloc[0, :2].tolist() == [name, 103]


def test_argus():
    flows = common(
        "StartTime,Dur,Proto,SrcAddr,Sport,DstAddr,Dport,SrcPkts,DstPkts,SrcBytes,"
        "DstBytes\n1700000000.0,0,man,0,0,0,99999,0,0,0,0\n"
        "1700000000.5,1,tcp,192.0.2.1,50000,198.51.100.7,http,1,1,58,54\n"
    )
    assert flows.iloc[:, :7].to_numpy().tolist() == [["tcp", 80, 1, 1, 1, 44, 40]]


def eve(tables, size, packets=1, **changes):
    counts = {"pkts_toserver": packets, "bytes_toserver": size, "pkts_toclient": 0}
    flow = tables.event()["flow"] | counts | {"bytes_toclient": 0}
    return tables.json([tables.event(flow=flow, **changes)])


def test_suricata_without_link_headers(tables):
    tunnel = eve(tables, 248, 2, proto="UDP", dest_port=4789)
    assert common(eve(tables, 40) + eve(tables, 60))["source_bytes"].tolist() == [
        40,
        60,
    ]
    assert common(eve(tables, 60), link_header=0)["source_bytes"].item() == 60
    with pytest.warns(UserWarning, match="tunnel whose inner flows are listed"):
        assert common(eve(tables, 60) * 2 + tunnel)["source_bytes"].tolist() == [60, 60]
    flows = common(eve(tables, 740, 10) + tunnel)  # this only looks like a tunnel
    assert flows["source_bytes"].tolist() == [600, 220]


def test_ipv6_has_one_spelling(tables):
    long = eve(tables, 74, src_ip="2001:0db8:0000:0000:0000:0000:0000:0010")
    sources = common(long + eve(tables, 74, src_ip="2001:DB8::10"))["source"]
    assert sources.cat.categories.tolist() == ["2001:db8::10"]


@pytest.mark.parametrize(
    ("least_gap", "expected"), [(0, [[2, 100], [1, 44]]), (0.1, [[3, 160], [2, 88]])]
)
def test_python_cicflowmeters_first_packet(least_gap, expected):
    flows = common(
        "src_ip,dst_ip,dst_port,protocol,timestamp,flow_duration,flow_byts_s,"
        "tot_fwd_pkts,tot_bwd_pkts,totlen_fwd_pkts,totlen_bwd_pkts,fwd_pkt_len_min,"
        "fwd_pkt_len_max,flow_iat_min,flow_iat_max\n"
        f"a,b,80,6,2025-03-11 15:16:17,1,1,3,1,202,74,54,74,{least_gap},0.5\n"
        "a,b,80,6,2025-03-11 15:16:17,1,1,2,0,116,0,58,58,0,0\n"
    )
    assert flows[["source_packets", "source_bytes"]].to_numpy().tolist() == expected
