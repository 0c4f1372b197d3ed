import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils import Bunch

from sklearn_advnids.datasets import (
    label_flows,
    label_payloads,
    make_flows,
    make_payloads,
    read_flows,
    read_payloads,
)

FIVE_TUPLE = ["source", "source_port", "destination", "destination_port", "protocol"]
OUT, BACK = ("a", 1, "b", 2, "tcp"), ("b", 2, "a", 1, "tcp")
OTHERS = [("a", 2, "b", 1, "tcp"), ("a", 1, "b", 2, "udp"), ("a", 1, "c", 2, "tcp")]


def table(rows, *times):
    frame = pd.DataFrame([row[0] for row in rows], columns=FIVE_TUPLE)
    for position, name in enumerate(times, 1):
        frame[name] = pd.to_datetime([row[position] for row in rows], unit="s")
    return frame.astype({"source_port": "Int32", "destination_port": "Int32"})


def packets(*rows):
    data = np.arange(len(rows), dtype=np.uint8)[:, None]
    return Bunch(data=data, packets=table(rows, "time"), skipped={})


def flows(*rows):
    attack = np.array([row[3] for row in rows], dtype=object)
    connections = table(rows, "time", "end")
    return Bunch(connections=connections, attack=attack, target=attack != "Normal")


FIVE_TUPLES, SECONDS = st.sampled_from([OUT, BACK, *OTHERS]), st.integers(0, 12)
SPANS = st.tuples(
    FIVE_TUPLES, SECONDS, SECONDS, st.sampled_from(["Normal", "DoS"])
).map(lambda span: (span[0], span[1], span[1] + span[2], span[3]))


@pytest.mark.filterwarnings("ignore:Most packets")
@given(
    st.lists(st.tuples(FIVE_TUPLES, SECONDS), max_size=12),
    st.lists(SPANS, max_size=8),
)
def test_equals_a_plain_search(seen, spans):
    expected = {}
    for row, (key, time) in enumerate(seen):
        back = (*key[2:4], *key[:2], key[4])
        names = {
            name
            for other, start, end, name in spans
            if other in (key, back) and start <= time <= end
        }
        if len(names) == 1:
            expected[row] = names.pop()
    labelled = label_payloads(packets(*seen), flows(*spans), tolerance=0)
    assert dict(zip(labelled.data[:, 0], labelled.target, strict=True)) == expected
    assert labelled.packets.index.tolist() == list(expected)
    assert labelled.n_unmatched == len(seen) - len(expected)
    assert labelled.n_unmatched == sum(labelled.skipped.values())


@pytest.mark.filterwarnings("ignore:Most flows")
@given(st.lists(SPANS, max_size=8), st.lists(SPANS, max_size=8))
def test_flows_take_the_label_of_what_they_overlap(seen, spans):
    expected = []
    for key, first, last, _ in seen:
        names = {
            name
            for other, start, end, name in spans
            if other in (key, (*key[2:4], *key[:2], key[4]))
            and max(first, start) <= min(last, end)
        }
        expected.append(names.pop() if len(names) == 1 else "none")
    labelled = label_flows(flows(*seen), flows(*spans), tolerance=0)
    assert [name if name == name else "none" for name in labelled.attack] == expected
    verdicts = [{"Normal": 0, "DoS": 1, "none": np.nan}[name] for name in expected]
    np.testing.assert_array_equal(labelled.target, verdicts)
    assert labelled.n_unmatched == expected.count("none")


def test_an_unlabelled_flow_gives_no_label():
    known = flows((OUT, 0, 5, "DoS"), (OTHERS[0], 0, 5, np.nan))
    known.target = np.array([1, np.nan])
    labelled = label_payloads(packets((OUT, 1), (OTHERS[0], 1)), known)
    assert labelled.target.tolist() == ["DoS"]
    assert labelled.skipped == {"its flow has no label": 1}


def test_reasons():
    seen = packets((BACK, 11), (OUT, 19), (OUT, 99), (OUT, None), (OTHERS[0], 11))
    labelled = label_payloads(
        seen, flows((OUT, 10, 20, "DoS"), (BACK, 18, 25, "Normal"))
    )
    assert (labelled.target.tolist(), labelled.packets["flow"].tolist()) == (
        ["DoS"],
        [0],
    )
    assert labelled.skipped == {
        "flows disagree": 1,
        "outside its flows' times": 2,
        "no flow with its five-tuple": 1,
    }


@pytest.mark.parametrize("offset", [-10800, "-10800", "-3h", np.timedelta64(-3, "h")])
def test_clock_offset(offset):
    seen, known = packets((OUT, 10901)), flows((OUT, 101, 105, "DoS"))
    with pytest.warns(UserWarning, match="clock_offset=-10800"):
        assert label_payloads(seen, known).n_unmatched == 1
    assert label_payloads(seen, known, clock_offset=offset).target.tolist() == ["DoS"]


@pytest.mark.parametrize(("start", "n_matched"), [(60, 5), (61, 4), (61.25, 3)])
def test_tolerance_follows_the_tables_resolution(start, n_matched):
    seen = packets(*((OUT, start + delay) for delay in (0, 1, 2, 2.5, 61, 63)))
    known = flows((OUT, start, start + 2, "DoS"))
    assert len(label_payloads(seen, known).data) == n_matched


def test_icmp_and_spelled_out_addresses():
    seen = packets((("2001:db8::1", None, "::1", None, "ipv6-icmp"), 1))
    known = flows((("2001:0db8:0:0:0:0:0:0001", 128, "::1", 129, "icmp"), 0, 2, "Scan"))
    assert label_payloads(seen, known).target.tolist() == ["Scan"]


def test_protocols_without_ports():
    names = {"ospf": "ospf", "253": "unas", "gre": "esp", "254": "arp"}
    seen = [(("a", None, "b", None, ours), at, at, "") for at, ours in enumerate(names)]
    known = [
        (("a", 0, "b", 0, name), at, at, "DoS")
        for at, name in enumerate(names.values())
    ]
    labelled = label_flows(flows(*seen), flows(*known), tolerance=0)
    np.testing.assert_array_equal(labelled.target, [1, 1, np.nan, np.nan])


def test_from_files(tables, net, write):
    frames = [net.ipv4(6, net.tcp(b"attack")), net.ipv4(17, net.udp(b"other"))]
    flow = {"sport": "40000", "dsport": "40001", "attack_cat": "Worms", "Label": "1"}
    flow |= {"Stime": "1700000000", "Ltime": "1700000000"}
    capture = write(net.pcap(frames, 101), "capture")
    known = read_flows(write(tables.raw({}, flow)))
    labelled = label_payloads(read_payloads(capture, 6), known)
    assert (bytes(labelled.data), labelled.target.tolist()) == (b"attack", ["Worms"])
    metered = read_flows(capture)
    labelled = label_flows(metered, known)
    np.testing.assert_array_equal(labelled.target, [1, np.nan])
    assert labelled.unmatched == {"no flow with its five-tuple": 1}
    assert (labelled.attack[0], metered.target) == ("Worms", None)


def test_refusals(tables, write):
    payloads, known = make_payloads(5), make_flows(5)
    with pytest.raises(ValueError, match="must come from a capture"):
        label_payloads(read_payloads(write(tables.samples["payloads"])), known)
    with pytest.raises(ValueError, match="flows has no addresses"):
        label_payloads(payloads, Bunch(**known | {"connections": None}))
    with pytest.raises(ValueError, match="no labels"):
        label_payloads(payloads, Bunch(**known | {"target": None}))
    with pytest.raises(ValueError, match="tolerance"):
        label_payloads(payloads, known, tolerance=-1)
