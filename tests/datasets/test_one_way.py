"""One-way records, as routers and clouds write them, become two-way flows."""

import gzip
import io
import json
import shutil
import subprocess
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_advnids.datasets import Layout, iter_flows, read_flows
from sklearn_advnids.datasets._tables import _files

START = 1_700_000_000
CLIENT, SERVER = ("192.0.2.1", 50000), ("198.51.100.7", 443)
ENDS = ["source", "source_port", "destination", "destination_port"]
COUNTS = ["source_packets", "destination_packets", "source_bytes", "destination_bytes"]
SYN, ACK, FIN, RST = 2, 16, 1, 4


def record(ends=(CLIENT, SERVER), at=0, flags=0, packets=1, **others):
    return {
        **dict(zip(ENDS, [*ends[0], *ends[1]], strict=True)),
        "protocol": 6,
        "time": START + at,
        "duration": 0,
        "tcp_flags": flags,
        "source_packets": packets,
        "source_bytes": 100 * packets,
    } | others


reply = partial(record, (SERVER, CLIENT))


def layout_of(table):
    return Layout({name: name for name in table}, one_way=True)


def paired(*records, **options):
    table = pd.DataFrame(records)
    return read_flows(table, layout=layout_of(table), **options)


def rows(flows, counts=COUNTS[:2]):
    """Return each flow's source port and counts."""
    table = flows.data.join(flows.connections["source_port"])
    return list(table[["source_port", *counts]].itertuples(index=False, name=None))


def read(text, **options):
    return read_flows(io.BytesIO(text.encode()), **options)


def iso(seconds):
    return pd.Timestamp(round(seconds * 1000), unit="ms").isoformat()


# How each sensor writes a record.
def nfdump_csv(one):
    a, p, b, q = map(one.get, ENDS)
    return {
        **{"ts": iso(one["time"]), "td": one["duration"], "sa": a, "da": b},
        **{"sp": p, "dp": q, "pr": "TCP", "flg": "...AP.SF"},
        **{"ipkt": one["source_packets"], "ibyt": one["source_bytes"], "opkt": 0},
    }


def nfdump_new_csv(one):
    names = (
        "firstSeen duration srcAddr dstAddr srcPort dstPort proto flags packets bytes"
    )
    return dict(zip(names.split(), nfdump_csv(one).values(), strict=False))


def nfdump_json(one):
    a, p, b, q = map(one.get, ENDS)
    version = 6 if ":" in a else 4
    return {
        **{"type": "FLOW", "sampled": 0, "first": iso(one["time"])},
        **{"last": iso(one["time"] + one["duration"]), "proto": 6},
        **{"in_packets": one["source_packets"], "in_bytes": one["source_bytes"]},
        **{"tcp_flags": "...AP.SF", "src_port": p, "dst_port": q},
        **{f"src{version}_addr": a, f"dst{version}_addr": b, "label": "<none>"},
    }


def goflow2(one, **others):
    a, p, b, q = map(one.get, ENDS)
    start, end = (round((one["time"] + one["duration"] * n) * 1e9) for n in (0, 1))
    return {
        **{"type": "IPFIX", "sampling_rate": 0, "sampler_address": "192.0.2.254"},
        **{"time_flow_start_ns": start, "time_flow_end_ns": end},
        **{"bytes": one["source_bytes"], "packets": one["source_packets"]},
        **{"src_addr": a, "dst_addr": b, "proto": "TCP", "src_port": p, "dst_port": q},
    } | others


def aws(one, interface="eni-1"):
    a, p, b, q = map(one.get, ENDS)
    return {
        **{"version": 2, "account-id": 123456789010, "interface-id": interface},
        **{"srcaddr": a, "dstaddr": b, "srcport": p, "dstport": q, "protocol": 6},
        **{"packets": one["source_packets"], "bytes": one["source_bytes"]},
        **{"start": one["time"], "end": one["time"] + one["duration"]},
        **{"action": "ACCEPT", "log-status": "OK"},
    }


def suricata(one):
    a, p, b, q = map(one.get, ENDS)
    packets = one["source_packets"]
    times = {"start": iso(one["time"]), "end": iso(one["time"] + one["duration"])}
    return {
        **{"timestamp": iso(START), "flow_id": 7, "event_type": "netflow"},
        **{"src_ip": a, "src_port": p, "dest_ip": b, "dest_port": q, "proto": "TCP"},
        "netflow": {"pkts": packets, "bytes": one["source_bytes"] + 14 * packets}
        | times,
    }


def elastic(one, **others):
    a, p, b, q = map(one.get, ENDS)
    counts = {"packets": one["source_packets"], "bytes": one["source_bytes"]}
    return {
        "@timestamp": iso(START + 99),
        "event": {"start": iso(one["time"]), "duration": one["duration"] * 10**9},
        "source": {"ip": a, "port": p} | counts,
        "destination": {"ip": b, "port": q},
        "network": {"transport": "tcp"},
    } | others


def lines(records):
    return "".join(json.dumps(one) + "\n" for one in records)


def table(records, **options):
    return pd.json_normalize(records).to_csv(index=False, **options)


SUMMARY = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n2,1100,11,0,0,100\n"
FORMATS = {
    "nfdump csv": (nfdump_csv, lambda records: table(records) + SUMMARY),
    "nfdump 1.7.5 csv": (nfdump_new_csv, lambda all: table(all) + "Summary: a, b\n"),
    "nfdump json": (nfdump_json, partial(json.dumps, indent="\t")),
    "nfdump json, minified": (nfdump_json, json.dumps),
    "nfdump json, old mac": (
        nfdump_json,
        lambda records: json.dumps(records, indent=2).replace("\n", "\r"),
    ),
    "nfdump ndjson": (nfdump_json, lines),
    "goflow2": (goflow2, lines),
    "aws": (aws, partial(table, sep=" ")),
    "aws without header": (aws, partial(table, sep=" ", header=False)),
    "aws reordered": (
        lambda one: dict(reversed(aws(one).items())),
        partial(table, sep=" "),
    ),
    "suricata": (suricata, lines),
    "elastic": (elastic, lines),
    "elastic dotted": (
        elastic,
        lambda all: lines(pd.json_normalize(all).to_dict("records")),
    ),
    "elastic csv": (elastic, table),
}
EXCHANGE = [record(packets=6, duration=2), reply(packets=5, duration=2)]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_flows(name, monkeypatch):
    monkeypatch.setattr(_files, "_HEAD_SIZE", 700)
    monkeypatch.setattr(_files, "_BLOCK_SIZE", 500)
    spell, save = FORMATS[name]
    late = record((("2001:db8::1", 40000), ("2001:db8::2", 22)), at=1)
    text = save(list(map(spell, [*EXCHANGE, late])))
    flows = read(text, features="common")
    began = pd.to_datetime([START, START + 1], unit="s")
    assert flows.data.join(flows.edges).to_numpy().tolist() == [
        ["tcp", 443, 2, 6, 5, 600, 500, CLIENT[0], SERVER[0], began[0]],
        ["tcp", 22, 0, 1, 0, 100, 0, "2001:db8::1", "2001:db8::2", began[1]],
    ]
    assert (flows.skipped, flows.target) == ({}, None)
    pd.testing.assert_frame_equal(read(text).data[list(flows.data)], flows.data)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames(library):
    frame = library.DataFrame(list(map(aws, EXCHANGE)))
    assert rows(read_flows(frame)) == [(50000, 6, 5)]


@pytest.mark.parametrize(
    ("records", "opener"),
    [
        ([record(flags=SYN | ACK), reply(at=1, flags=SYN)], 443),
        ([record(at=1, flags=SYN | ACK), reply(flags=SYN | ACK)], 443),
        ([record(at=1, protocol=17), reply(protocol=17)], 443),
        ([reply(flags=SYN | ACK), record(flags=SYN | ACK)], 50000),
        ([reply(flags=SYN | ACK)], 50000),
        ([reply(flags=SYN)], 443),
        ([reply(protocol=17)], 443),
        ([reply(protocol=17, sampling_rate=10)], 50000),
    ],
)
def test_the_opener_by_flags_then_times_then_ports(records, opener):
    assert paired(*records).connections["source_port"].tolist() == [opener]


def test_flags_as_letters_and_icmp_types():
    flows = paired(record(flags="...A..S."), reply(flags="......S."))
    assert (rows(flows), flows.data["tcp_flags"].item()) == ([(443, 1, 1)], SYN | ACK)
    icmp = [
        record(protocol=1, icmp_type=0, packets=2),
        reply(protocol=1, icmp_type=8, packets=3),
        record(protocol=1, icmp_type=3),
    ]
    assert paired(*icmp).data[COUNTS[:2]].to_numpy().tolist() == [[3, 2], [1, 0]]


def test_numbers_in_place_of_ports_do_not_part_the_two_ways():
    there, back = (
        ((CLIENT[0], 4660), (SERVER[0], 22136)),
        ((SERVER[0], 7), (CLIENT[0], 9)),
    )
    assert rows(paired(record(there, protocol=50), record(back, protocol=50))) == [
        (0, 1, 1)
    ]


def test_an_interval_in_which_nfdump_had_no_flows():
    texts = ["[\nNo matching flows\n]\n", lines(map(nfdump_json, EXCHANGE))]
    flows = read_flows([io.BytesIO(text.encode()) for text in texts])
    assert rows(flows) == [(50000, 6, 5)]
    assert read(texts[0]).data.shape == (0, flows.data.shape[1])
    with pytest.warns(UserWarning, match="are empty"):
        read_flows([io.BytesIO(text.encode()) for text in ("[]", texts[1])])


def test_nfdumps_two_way_rows():
    """The CSV of -b has either end first. JSON has both ways only from an exporter."""
    joined = [
        nfdump_csv(reply(packets=5)) | {"opkt": 6, "obyt": 640},
        nfdump_csv(record(packets=2)) | {"opkt": 3, "obyt": 340},
        # -B turns a lone request round, if it came from the lower port.
        nfdump_csv(record(packets=0)) | {"opkt": 1, "obyt": 44, "flg": "......S."},
    ]
    expected = [(50000, 6, 5, 640, 500), (50000, 2, 3, 200, 340), (443, 1, 0, 44, 0)]
    assert rows(read(table(joined)), COUNTS) == expected
    exported = nfdump_json(reply()) | {"out_packets": 2, "out_bytes": 80}
    assert rows(read(lines([exported]))) == [(443, 1, 2)]


def test_an_export_without_its_replies_is_reported():
    requests = [record(((CLIENT[0], port), SERVER)) for port in (40000, 40001)]
    with pytest.warns(UserWarning, match="without nfdump's -b or -B"):
        read(lines(map(nfdump_json, requests)))
    assert len(paired(*(one | {"tcp_flags": SYN} for one in requests)).data) == 2


def test_nfdumps_names_for_protocols():
    as_csv = read(table([nfdump_csv(record()) | {"pr": "Frag6"}]))
    as_json = read(lines([nfdump_json(record()) | {"proto": 44}]))
    assert as_csv.data["protocol"].item() == as_json.data["protocol"].item() == "44"


@pytest.mark.parametrize("way", [record, reply])
def test_any_malicious_record_makes_its_flow_malicious(way):
    records = [record(label="ok"), reply(label="ok"), way(at=1, label="odd")]
    flows = paired(*records, benign_label="ok")
    assert (flows.target.tolist(), flows.attack.tolist()) == ([1], ["odd"])
    other = record(((CLIENT[0], 40000), SERVER), label="ok")
    assert paired(other, *records, benign_label="ok").target.tolist() == [0, 1]


def test_times_that_a_spreadsheet_rounded():
    records = [aws(one) | {"start": "1.70E+09"} for one in EXCHANGE]
    with pytest.raises(ValueError, match="a spreadsheet rounded"):
        read(table(records))
    records[1]["start"] = START + 1  # R writes a round number so, among the others
    assert rows(read(table(records))) == [(50000, 6, 5)]


def test_goflow2s_times_and_samples_that_are_not_ip():
    unset = {"time_flow_start_ns": 0, "time_flow_end_ns": 0}
    late = goflow2(record(), time_received_ns=START * 10**9, **unset)
    flows = read(lines([late, late | {"src_addr": "", "dst_addr": ""}]))
    assert flows.edges["time"].tolist() == [pd.Timestamp(START, unit="s")]
    assert (flows.data["duration"].item(), flows.skipped) == (0, {"not IP": 1})
    old = {key: value for key, value in late.items() if "time" not in key}
    old |= {"TimeFlowStart": START, "TimeFlowStartMs": START * 1000 + 250}
    assert read(lines([old])).edges["time"].item() == pd.Timestamp(iso(START + 0.25))


def test_nfdumps_summary_is_no_flow_after_pandas():
    records = [{"ts": None, "te": None} | nfdump_csv(one) for one in EXCHANGE]
    frame = pd.read_csv(io.StringIO(table(records) + SUMMARY))
    with pytest.warns(UserWarning, match="unreadable time"):
        assert rows(read_flows(frame)) == [(50000, 6, 5)]


def test_nfdumps_dates_as_a_spreadsheets_days():
    flows = read(table([nfdump_csv(one) | {"ts": 45592.25} for one in EXCHANGE]))
    assert flows.edges["time"].tolist() == [pd.Timestamp("2024-10-27 06:00")]


@pytest.mark.skipif(not shutil.which("nfpcapd"), reason="needs nfdump")
@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("csv", "adversarial/sessions.pcap.gz"),
        ("json", "datasets/faults/client_picks_its_port.pcap"),
    ],
)
def test_nfdump_itself_equals_our_meter(tmp_path, write, form, name):
    content = (Path(__file__).parents[1] / name).read_bytes()
    capture = write(gzip.decompress(content) if name.endswith("gz") else content)
    (folder := tmp_path / "records").mkdir()
    run = partial(subprocess.run, check=True, capture_output=True, text=True)
    run(["nfpcapd", "-r", capture, "-w", folder])
    theirs = read(run(["nfdump", "-R", folder, "-o", form]).stdout)
    assert sorted(rows(theirs, COUNTS)) == sorted(rows(read_flows(capture), COUNTS))


def test_later_records_go_on_with_their_flow():
    minutes = range(60, 2400, 60)
    records = [record(flags=SYN, duration=59)]
    records += [reply(at=at, duration=59) for at in minutes]
    records += [record(at=at + 1, duration=58) for at in minutes]
    assert rows(paired(*records)) == [(50000, 30, 29), (50000, 10, 10)]
    flows = paired(*records, active_timeout=None)
    assert (rows(flows), flows.data["duration"].item()) == ([(50000, 40, 39)], 2399)


def test_silence_or_a_new_syn_begins_a_flow():
    polls = [way(at=at, protocol=17) for at in (0, 64) for way in (record, reply)]
    assert rows(paired(*polls)) == [(50000, 1, 1)] * 2
    assert rows(paired(*polls, idle_timeout="2min")) == [(50000, 2, 2)]
    twice = [
        way(at=at, flags=SYN | ACK | FIN, observer=observer)
        for at in (0, 5)
        for observer in "ab"
        for way in (record, reply)
    ]
    assert rows(paired(*twice)) == [(50000, 1, 1)] * 2
    assert rows(paired(record(flags=SYN), record(at=3, flags=SYN))) == [(50000, 2, 0)]


def test_other_columns_are_the_openers():
    flows = paired(reply(ttl=50, label="Normal"), record(ttl=64, label="DoS"))
    assert (flows.data["ttl"].item(), flows.target.tolist()) == (64, [1])


def test_what_pairing_lacks_is_named():
    frame = pd.DataFrame(EXCHANGE)
    for name in ("time", "source_port", "source"):
        with pytest.raises(
            ValueError, match=rf"paired into flows without \['{name}'\]"
        ):
            read_flows(frame, layout=layout_of(frame.drop(columns=name)))
    assert read_flows(frame[:0], layout=layout_of(frame)).data.shape == (0, 8)


def test_a_table_with_only_usual_names_is_not_paired():
    with pytest.raises(ValueError, match="no known header"):
        read("src_ip,dst_ip,src_port,dst_port,protocol,packets,bytes\na,b,1,2,6,1,40")


@pytest.mark.filterwarnings("ignore:.*written out before their timeout")
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 9)), min_size=1), st.data())
def test_any_order_in_bounded_memory(counts, data):
    """Records that are at most ``max_open_flows`` apart always meet."""
    records, expected = [], []
    for port, (sent, got) in enumerate(counts, start=40000):
        ends = (("192.0.2.1", port), SERVER)
        records += [record(ends, packets=sent)]
        records += [record(ends[::-1], at=n % 3) for n in range(got)]
        expected.append((port, sent, got))
    delays = [data.draw(st.floats(0, 5)) for _ in records]
    frame = pd.DataFrame(records).iloc[np.argsort(np.arange(len(records)) + delays)]
    files = [frame[at : at + 25] for at in range(0, len(frame), 25)]
    chunks = iter_flows(files, 3, layout=layout_of(frame), max_open_flows=12)
    assert sorted(row for chunk in chunks for row in rows(chunk)) == expected


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.integers(40000, 40009),
            st.sampled_from([6, 17, 132]),
            st.sampled_from("abcde"),
            st.booleans(),
        ),
        min_size=1,
    )
)
def test_protocols_and_observers_equal_a_plain_count(seen):
    records, counts = [], Counter(seen)
    for port, protocol, observer, is_reply in seen:
        ends = ((CLIENT[0], port), SERVER)[:: -1 if is_reply else 1]
        others = {"protocol": protocol, "observer": observer}
        records.append(record(ends, sampling_rate=2, **others))
    expected = [
        (
            port,
            *(
                2 * max(counts[port, protocol, x, way] for x in "abcde")
                for way in (0, 1)
            ),
        )
        for port, protocol in {one[:2] for one in seen}
    ]
    assert sorted(rows(paired(*records))) == sorted(expected)


def test_records_too_far_apart_are_kept_and_reported():
    others = [record((("192.0.2.2", port), SERVER)) for port in range(40000, 40004)]
    files = [pd.DataFrame(some) for some in ([record(), *others], [reply()])]
    with pytest.warns(UserWarning, match="3 flows were written out before"):
        flows = read_flows(files, layout=layout_of(files[0]), max_open_flows=2)
    assert (len(flows.data), flows.data["source_packets"].sum()) == (6, 6)


def test_sampled_records_are_scaled():
    records = [goflow2(one, sampling_rate=100) for one in EXCHANGE]
    assert rows(read(lines(records)), COUNTS) == [(50000, 600, 500, 60000, 50000)]
    frame = goflow2(reply(), sampling_rate=100, type="SFLOW_5")
    assert rows(read(lines([frame])), COUNTS) == [(50000, 0, 100, 0, 8600)]


def test_aws():
    late = [one | {"time": START + 20 - 20 * n} for n, one in enumerate(EXCHANGE)]
    seen = [aws(one, interface) for interface in ("eni-1", "eni-2") for one in late]
    text = table(seen, sep=" ")
    blank = "2 123456789010 eni-1 - - - - - - - 1700000000 1700000060 - {}\n"
    flows = read(text + blank.format("NODATA"))
    assert (rows(flows), flows.skipped) == ([(50000, 6, 5)], {"not a flow event": 1})
    with pytest.warns(UserWarning, match="records that the sensor lost': 1"):
        assert rows(read(text + blank.format("SKIPDATA"))) == rows(flows)
    with pytest.warns(UserWarning, match="There are no flows"):
        assert read(blank.format("NODATA")).data.empty
    rejected = read(table([seen[0], seen[1] | {"action": "REJECT"}], sep=" "))
    assert (rows(rejected), rejected.data["action"].item()) == (rows(flows), "accept")
    stamped = [f"2023-11-14T22:13:20.000Z {line}" for line in text.splitlines()[1:]]
    assert rows(read("\n".join(stamped))) == rows(flows)


def test_aws_flags_outweigh_late_starts_and_ports():
    """AWS leaves out ACK but for the 18 of a SYN-ACK, and logs each minute anew."""
    ends = (("192.0.2.1", 1100), ("198.51.100.7", 8443))
    seen = [(ends[::-1], 0, 18), (ends, 30, 2), (ends[::-1], 60, 1), (ends, 70, 1)]
    records = [aws(record(way, at)) | {"tcp-flags": flags} for way, at, flags in seen]
    assert rows(read(table(records, sep=" "))) == [(1100, 2, 2)]


def test_aws_behind_a_gateway():
    packet = {"pkt-srcaddr": CLIENT[0], "pkt-dstaddr": SERVER[0], "dstaddr": "10.0.0.9"}
    blank = {"pkt-srcaddr": "-", "pkt-dstaddr": "-"}
    text = table([aws(record()) | packet, aws(reply()) | blank], sep=" ")
    assert read(text).edges.iloc[:, :2].to_numpy().tolist() == [[CLIENT[0], SERVER[0]]]


def test_suricatas_netflow_among_other_events(tables):
    others = [tables.event(event_type="alert", flow={"pkts_toserver": 1})] * 400
    netflow = list(map(suricata, EXCHANGE[::-1]))
    assert rows(read(lines(others + netflow))) == [(443, 5, 6)]
    flows = read(lines([*netflow, tables.event()]))
    assert (len(flows.data), flows.skipped) == (1, {"not a flow event": 2})


def test_elastics_bytes_without_packets_are_kept():
    back = {"ip": SERVER[0], "port": 443, "bytes": 900}
    text = lines([elastic(record(), destination=back)])
    assert rows(read(text), COUNTS[2:]) == [(50000, 100, 900)]


def test_elastics_two_way_flows_stay_as_they_are():
    def packetbeat(packets, final, got=0):
        return elastic(
            reply(packets=packets),
            event={"dataset": "flow", "duration": 0},
            destination={
                "ip": CLIENT[0],
                "port": 50000,
                "packets": got,
                "bytes": 64 * got,
            },
            flow={"id": f"of {got}", "final": final},
        )

    lookup = elastic(record(), source={"ip": CLIENT[0]})
    records = [
        packetbeat(1, False),
        packetbeat(2, True),
        packetbeat(3, True, 1),
        lookup,
    ]
    flows = read(lines(records))
    assert rows(flows, COUNTS) == [(443, 2, 0, 172, 0), (443, 3, 1, 258, 50)]
    assert flows.skipped == {"interim report": 1, "not a flow event": 1}


@pytest.mark.parametrize(
    "name",
    [
        *("nmap.nfdump.csv", "nmap.nfdump.json", "sessions.nfdump.csv"),
        *("nmap.suricata.json", "nmap.suricata_vxlan.json"),
        "nmap.python_cicflowmeter.csv",
    ],
)
@pytest.mark.filterwarnings("ignore:1 of .*a tunnel whose inner flows")
def test_real_sensors_equal_our_meter(data_dir, name):
    def counted(path):
        flows = read_flows(data_dir / "metered" / path, features="common")
        table = flows.data.join(flows.edges)[["source", "destination_port", *COUNTS]]
        return Counter(table.itertuples(index=False))

    theirs, ours = counted(f"{name}.gz"), counted(name.split(".")[0] + ".pcap")
    assert (theirs & ours).total() >= 0.99 * theirs.total()
