"""The meter on made-up packets, against known answers and a meter written plainly."""

import ipaddress
import itertools
import struct
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_advnids.datasets import iter_flows, read_flows, read_payloads
from sklearn_advnids.datasets._captures import _frames, _meter
from sklearn_advnids.datasets._captures._packet import PACKET

A, B, C = ("192.0.2.1", 50000), ("198.51.100.7", 40001), ("192.0.2.1", 50001)
WEB, A6, B6 = ("198.51.100.7", 80), ("2001:db8::1", 50000), ("2001:db8::2", 40001)
FAULTS = Path(__file__).with_name("faults")
SIDES = ("source", "destination")
FLAGS = {"F": "fin", "S": "syn", "R": "rst", "P": "psh", "A": "ack", "U": "urg"}
COMMON = ["protocol", "destination_port", "duration"]
COMMON += [f"{side}_{unit}" for unit in ("packets", "bytes") for side in SIDES]


class Packet(NamedTuple):
    """A TCP segment or, without flags, a UDP datagram."""

    time: float
    source: tuple[str, int]
    destination: tuple[str, int]
    flags: str | None = None
    n_bytes: int = 0
    sequence: int = 1
    ttl: int = 64

    @property
    def window(self):
        return np.nan if self.flags is None else 100 * self.ttl

    def transport(self):
        ports, payload = (self.source[1], self.destination[1]), b"x" * self.n_bytes
        if self.flags is None:
            return struct.pack(">4H", *ports, 8 + self.n_bytes, 0) + payload
        bits = sum(1 << list(FLAGS).index(flag) for flag in self.flags)
        fields = *ports, self.sequence, 0, 0x50, bits, self.window
        return struct.pack(">HHIIBBH4x", *fields) + payload

    def ip(self, body=None, protocol=None, offset=0, more=False, number=7):
        body = self.transport() if body is None else body
        protocol = protocol or (17 if self.flags is None else 6)
        ends = (ipaddress.ip_address(end[0]) for end in (self.source, self.destination))
        hosts = b"".join(end.packed for end in ends)
        if len(hosts) == 8:
            fields = (
                20 + len(body),
                number,
                more << 13 | offset // 8,
                self.ttl,
                protocol,
            )
            return struct.pack(">BxHHHBB2x", 0x45, *fields) + hosts + body
        if offset or more:
            body = struct.pack(">BxHI", protocol, offset | more, number) + body
            protocol = 44
        return (
            struct.pack(">IHBB", 6 << 28, len(body), protocol, self.ttl) + hosts + body
        )

    def fragments(self, *cuts, number=7):
        body, bounds = self.transport(), itertools.pairwise([0, *cuts, None])
        return [
            self.ip(body[start:stop], None, start, stop is not None, number)
            for start, stop in bounds
        ]


def pcap(packets, link=101):
    """Return a capture of Packets, or of pairs of a time and a frame."""
    content = [struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, link)]
    for one in packets:
        time, frame = (one.time, one.ip()) if isinstance(one, Packet) else one
        stamp = divmod(round(time * 10**6), 10**6)
        content += [struct.pack("<4I", *stamp, len(frame), len(frame)), frame]
    return b"".join(content)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")

    def files(*captures):
        paths = [folder / str(number) for number in range(len(captures))]
        for path, one in zip(paths, captures, strict=True):
            path.write_bytes(one if isinstance(one, bytes) else pcap(one))
        return paths

    return files


def outline(flows):
    """Return each flow's source, and its packets in each direction."""
    ends, data = flows.connections, flows.data
    sources = zip(ends["source"], ends["source_port"], strict=True)
    counts = data["source_packets"], data["destination_packets"]
    return list(zip(sources, *counts, strict=True))


def plain_meter(packets, idle, active):
    """Return the source and the packets of each flow."""
    flows, latest, openers = [], {}, {}
    for packet in packets:
        key = frozenset([packet.source, packet.destination]), packet.flags is None
        flags = packet.flags or ""
        if is_new := key not in latest:
            is_cut = False
        else:
            source, row, earlier = latest[key]
            syns = {one.source: one.sequence for one in earlier if "S" in one.flags}
            is_closed = any({"F", "R"} & set(one.flags) for one in earlier)
            repeats = syns.get(packet.source) == packet.sequence
            if flags == "S" and packet.source in syns:
                is_new = is_closed or not repeats
            elif flags == "S":
                is_new = is_closed or not syns
            elif flags == "SA":
                is_new = is_closed and packet.source in syns and not repeats
            is_idle = packet.time - row[-1].time > idle
            is_new |= is_idle and (packet.flags is None or "S" in flags)
            is_cut = is_idle or packet.time - row[0].time > active
            if flags == "S" and key not in openers and not is_idle:
                source = packet.source
                flows[[one is row for _, one in flows].index(True)] = source, row
        if flags == "S" and (is_new or key not in openers):
            openers[key] = packet.source
        if is_new:
            is_reply = flags == "SA" or (flags != "" and packet.source == WEB)
            guess = packet.destination if is_reply else packet.source
            source, earlier = openers.get(key, guess), []
        if is_new or is_cut:
            flows.append((source, row := []))
        row.append(packet)
        latest[key] = source, row, [*earlier, packet._replace(flags=flags)]
    return flows


def plain_features(source, packets):
    first = packets[0]
    row = {
        "protocol": "udp" if first.flags is None else "tcp",
        "destination_port": ({first.source, first.destination} - {source}).pop()[1],
        "duration": packets[-1].time - first.time,
    }
    for side in SIDES:
        own = [one for one in packets if (one.source == source) == (side == "source")]
        sizes, gaps = [len(one.ip()) for one in own], np.diff([one.time for one in own])
        payload = sum(one.n_bytes for one in own)
        covered = [
            one.sequence + ("S" in one.flags) + edge
            for one in own
            for edge in (0, one.n_bytes)
            if one.flags is not None and one.n_bytes
        ]
        features = {
            "packets": len(own),
            "bytes": sum(sizes),
            "payload_bytes": payload,
            "resent_bytes": max(payload - np.ptp(covered), 0) if covered else 0,
            "first_ttl": own[0].ttl if own else np.nan,
            "first_window": own[0].window if own else np.nan,
        }
        for name, values in (("packet_size", sizes), ("gap", gaps)):
            for kind in ("min", "max", "mean", "std"):
                features[f"{name}_{kind}"] = getattr(np, kind)(list(values) or np.nan)
        for letter, flag in FLAGS.items():
            features[f"{flag}_packets"] = sum(
                letter in (one.flags or "") for one in own
            )
        row |= {f"{side}_{name}": value for name, value in features.items()}
    return row


@st.composite
def traffic(draw):
    pairs = [(A, B), (C, B), (A, WEB), (A6, B6)]
    steps = st.tuples(
        st.sampled_from([0, 0.25, 1, 4]),
        st.sampled_from([*pairs, *(pair[::-1] for pair in pairs)]),
        st.sampled_from([None, None, "S", "SA", "A", "PA", "FA", "R", "AU"]),
        st.sampled_from([0, 1, 30]),
        st.sampled_from([1, 31, 100]),
        st.sampled_from([63, 64]),
    )
    drawn = draw(st.lists(steps, min_size=draw(st.sampled_from([1, 70])), max_size=80))
    times = itertools.accumulate(step[0] for step in drawn)
    return [
        Packet(time, *ends, *rest)
        for time, (_, ends, *rest) in zip(times, drawn, strict=True)
    ]


@given(traffic(), st.sampled_from([1, 5, 1000]), st.sampled_from([8, 1000]))
def test_equals_a_plain_meter(files, packets, idle, active):
    flows = read_flows(files(packets), idle_timeout=idle, active_timeout=active)
    expected = plain_meter(packets, idle, active)
    assert [row[0] for row in outline(flows)] == [source for source, _ in expected]
    rows = pd.DataFrame(plain_features(*flow) for flow in expected)
    assert flows.data.pop("protocol").tolist() == rows.pop("protocol").tolist()
    assert set(flows.data) == set(rows)
    np.testing.assert_allclose(flows.data, rows[flows.data.columns], atol=1e-9)
    starts = [row[0].time * 1e9 for _, row in expected]
    assert flows.edges["time"].astype("int64").tolist() == starts
    assert flows.connections["id"].tolist() == list(range(len(expected)))


def joined(chunks):
    tables = [pd.concat([one.data, one.connections], axis=1) for one in chunks]
    return pd.concat(tables).to_csv(index=False)


@pytest.mark.filterwarnings("ignore:.* flows were written out")
@pytest.mark.filterwarnings("ignore:.* begins earlier", "ignore:No packet could")
@given(traffic(), st.randoms(use_true_random=True), st.sampled_from([1, 2, 5, 100]))
def test_any_split_gives_the_same_flows_and_loses_no_packet(files, packets, rng, cap):
    frames = []
    for number, packet in enumerate(packets):
        pieces = packet.fragments(8, number=number) if packet.n_bytes else [packet.ip()]
        pieces = rng.choices(pieces + pieces + [b"?" * 40], k=len(pieces) + 1)
        frames += [(packet.time + rng.choice([0, 0, 9]), piece) for piece in pieces]
    options = {"idle_timeout": 5, "active_timeout": 8, "max_open_flows": cap}
    options["drop_duplicates"] = rng.random() < 0.5
    whole = read_flows(files(frames), **options)
    n_metered = whole.data[["source_packets", "destination_packets"]].to_numpy().sum()
    assert n_metered + sum(whole.skipped.values()) == len(frames)
    assert (whole.data["duration"] >= 0).all()

    cuts = [0, *sorted(rng.choices(range(len(frames)), k=2)), None]
    rotated = files(*(frames[start:stop] for start, stop in itertools.pairwise(cuts)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_frames, "_BLOCK_SIZE", rng.choice([900, 5000]))
        patch.setattr(_meter, "_BATCH_SIZE", rng.choice([3, 20]))
        chunks = list(iter_flows(rotated, 25, **options))
    if not n_metered:  # no chunk is empty, and a warning gives what was skipped
        assert not chunks
        return
    assert joined(chunks) == joined([whole])
    assert sum((Counter(one.skipped) for one in chunks), Counter()) == whole.skipped
    assert sum(one.n_ended_early for one in chunks) == whole.n_ended_early


def talk(script, start=0):
    """Make a packet a second from words such as ">S" (A to B) and "<SA" (B to A)."""
    return [
        Packet(start + step, *((A, B) if word[0] == ">" else (B, A)), word[1:])
        for step, word in enumerate(script.split())
    ]


SEQUENCES = {
    "active timeout": (talk(">S <SA >A" + " <A" * 10), [(A, 2, 9), (A, 0, 2)]),
    "idle timeout": (talk(">S <SA >A") + talk("<PA", 9), [(A, 2, 1), (A, 0, 1)]),
    "missed SYN": (talk("<SA >A >PA"), [(A, 2, 1)]),
    "missed handshake": ([Packet(0, WEB, A, "PA")], [(A, 0, 1)]),
    "SYN from a service port": ([Packet(0, WEB, A, "S")], [(WEB, 1, 0)]),
    "teardown": (talk(">S <SA >A >FA <A <FA >A >S"), [(A, 4, 3), (A, 1, 0)]),
    "resets": (talk(">S <RA <R >S"), [(A, 1, 2), (A, 1, 0)]),
    "ports reused backwards": (talk(">S <R <S"), [(A, 1, 1), (B, 1, 0)]),
    "SYN sent again": (talk(">S >S <SA <SA"), [(A, 2, 2)]),
    "SYN after its answer": (talk("<SA >S >A"), [(A, 2, 1)]),
    "UDP from a service port": ([Packet(0, WEB, A), Packet(1, A, WEB)], [(WEB, 1, 1)]),
    "stray SYN-ACK": (talk(">SA >S <SA >A"), [(A, 3, 1)]),
    "stray SYN-ACK, refused": (talk(">SA <R >S <SA"), [(A, 1, 1), (A, 1, 1)]),
    "stray ACK from a service port": (
        [Packet(0, WEB, A, "A"), Packet(1, WEB, A, "S"), Packet(2, A, WEB, "SA")],
        [(WEB, 1, 0), (WEB, 1, 1)],
    ),
    "SYN-ACK after a silence": (
        talk(">S <SA >A") + talk(">SA >PA <PA", 9),
        [(A, 2, 1), (A, 2, 1)],
    ),
    "SYN-ACK after a false reset": (
        [*talk(">S <SA >R"), Packet(3, A, B, "SA", sequence=99), *talk("<PA", 4)],
        [(A, 2, 1), (A, 1, 1)],
    ),
    "missed teardown": (
        [*talk(">S <SA >A"), Packet(3, A, B, "S", sequence=99)],
        [(A, 2, 1), (A, 1, 0)],
    ),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_direction_and_reuse(files, name):
    packets, expected = SEQUENCES[name]
    flows = read_flows(files(packets), idle_timeout="5s", active_timeout=10)
    assert outline(flows) == expected


CLIENTS_PACKETS = st.lists(
    st.tuples(
        st.sampled_from([0, 1, 6]),
        st.sampled_from([">S", ">SA", ">A", ">R", ">FA", ">SF", "<SA", "<R", "<A"]),
        st.sampled_from([1, 99]),
    ),
    max_size=8,
)


@given(CLIENTS_PACKETS, CLIENTS_PACKETS, st.sampled_from([(A, B), (WEB, A), (A, WEB)]))
def test_no_packet_of_a_client_makes_its_server_the_source(files, before, after, ends):
    steps = [*before, (1, ">S", 1), *after, (1, "<PA", 1)]
    times = itertools.accumulate(step[0] for step in steps)
    packets = [
        Packet(time, *ends[:: 1 if word[0] == ">" else -1], word[1:], sequence=number)
        for time, (_, word, number) in zip(times, steps, strict=True)
    ]
    flows = read_flows(files(packets), idle_timeout=5, active_timeout=8)
    since_syn = (
        flows.connections["end"].astype("int64") >= packets[len(before)].time * 1e9
    )
    assert {row[0] for row in itertools.compress(outline(flows), since_syn)} == {
        ends[0]
    }


def test_a_client_that_picks_its_port_is_still_the_source():
    flows = read_flows(FAULTS / "client_picks_its_port.pcap")
    assert flows.edges["source"].tolist() == ["192.0.2.9"] * 4
    assert flows.data["destination_port"].tolist() == [11211, 11211, 23, 23]
    assert flows.data["destination_payload_bytes"].tolist() == [1200, 1200, 300, 300]


def test_sctp_has_ports():
    flows = read_flows(FAULTS / "sctp_two_associations.pcap")
    assert flows.data["protocol"].tolist() == ["sctp", "sctp"]
    assert flows.connections["source_port"].nunique() == 2


@pytest.mark.parametrize("protocol", [33, 132, 136])
def test_ports_beyond_tcp_and_udp(files, protocol):
    packets = [Packet(0, A, B), Packet(0, B, A), Packet(0, C, B)]
    frames = [one.ip(protocol=protocol) for one in packets]
    flows = read_flows(files(list(enumerate(frames))))
    assert outline(flows) == [(A, 1, 1), (C, 1, 0)]
    assert flows.data["destination_port"].tolist() == [B[1], B[1]]


def test_two_vlans_with_the_same_addresses():
    path, names = FAULTS / "two_vlans_same_addresses.pcap", COMMON[3:5]
    assert read_flows(path).data[names].sum(axis=1).tolist() == [2, 8]
    flows = read_flows(path, separate_vlans=True)
    assert flows.data[names].sum(axis=1).tolist() == [5, 5]
    assert flows.connections["vlan"].nunique() == 2


def test_networks_are_told_by_tags_and_tunnels(files, net):
    packet = Packet(0, A, B).ip()

    def vxlan(network):
        header = struct.pack(">II", 1 << 27, network << 8)
        udp = net.udp(header + net.ethernet(0x0800, packet), (1, 4789))
        return net.ethernet(0x8100, b"\0\x63\x08\0" + net.ipv4(17, udp))

    tags = [b"\0\5", b"\xe0\5", b"\0\6", b"\0\1\x81\0\0\5"]  # the second has a priority
    frames = [net.ethernet(0x8100, tag + b"\x08\0" + packet) for tag in tags]
    frames += [net.ethernet(0x0800, packet), vxlan(70_000), vxlan(70_001)]
    paths = files(net.pcap(frames))
    assert outline(read_flows(paths)) == [(A, 7, 0)]
    vlans = read_flows(paths, separate_vlans=True).connections["vlan"]
    assert vlans.tolist() == [5, 6, 4096 + 5, 0, 70_000, 70_001]


def test_common_features_lead_the_native_ones(files):
    paths = files(talk(">S <SA >A"))
    common, native = read_flows(paths, features="common"), read_flows(paths)
    assert list(common.data) == COMMON
    assert common.data.loc[0].tolist() == ["tcp", 40001, 2, 2, 1, 80, 40]
    pd.testing.assert_frame_equal(native.data.iloc[:, :7], common.data)
    assert (common.target, common.attack) == (None, None)


def test_default_timeouts(files):
    packets = [
        Packet(time, A, B, flags) for time in (0, 60, 121, 422) for flags in ("A", None)
    ]
    flows = read_flows(files(packets)).data
    durations = flows.groupby("protocol", observed=True)["duration"].agg(list)
    assert durations.to_dict() == {"tcp": [121, 0], "udp": [60, 0, 0]}
    paths = files([Packet(time, A, B) for time in range(0, 2000, 50)])
    assert read_flows(paths).data["duration"].tolist() == [1800, 100]
    for never in (None, np.inf):
        assert len(read_flows(paths, active_timeout=never).data) == 1


@pytest.mark.parametrize("timeout", [5, "5", "5s", np.timedelta64(5, "s")])
def test_spellings_of_a_timeout(files, timeout):
    paths = files([Packet(time, A, B) for time in (0, 5, 11)])
    assert read_flows(paths, idle_timeout=timeout).data["duration"].tolist() == [5, 0]


@pytest.mark.parametrize("timeout", ["soon", 0, -1, np.nan, -np.inf])
def test_bad_timeouts(files, timeout):
    with pytest.raises(ValueError, match=r"idle_timeout=.* is not a positive"):
        read_flows(files([]), idle_timeout=timeout)


def test_a_cap_beyond_memory(files):
    with pytest.raises(ValueError, match=r"max_open_flows=.* needs more memory"):
        read_flows(files([]), max_open_flows=10**16)


def test_files_out_of_order(files):
    paths = files(talk(">S <SA"), [], talk(">A", 10), talk(">R", 20))
    assert outline(read_flows(paths)) == [(A, 3, 1)]
    with pytest.warns(UserWarning, match="2 begins earlier than .*3, which") as caught:
        read_flows(paths[::-1])
    assert [one.filename for one in caught] == [__file__]


def test_time_running_backwards(files, net):
    sections = [
        net.section()
        + net.interface(101)
        + b"".join(net.packet(one.ip(), one.time * 10**6) for one in packets)
        for packets in (talk(">S <SA >A", 9000), talk("<PA >A", 10))
    ]
    flows = read_flows(files(b"".join(sections)))
    assert outline(flows) == [(A, 3, 2)]
    assert flows.data.loc[0, "duration"] == 2
    assert flows.data.select_dtypes("number").min().min() >= 0


def test_a_stray_time_stamp_ends_no_other_flow(files):
    packets = [Packet(time, A, B) for time in range(100)]
    for row in range(10, 100, 9):
        packets[row] = Packet(10**9, C, B)
    assert outline(read_flows(files(packets))) == [(A, 90, 0), (C, 10, 0)]


def test_packets_without_a_time(files, net):
    frame = Packet(0, A, B).ip()
    simple = net.block(3, struct.pack("<I", len(frame)) + frame)
    flows = read_flows(files(net.section() + net.interface(101) + simple * 2))
    assert outline(flows) == [(A, 2, 0)]
    assert flows.edges["time"].isna().all()
    assert flows.data.loc[0, "duration"] == 0


def test_icmp_and_other_protocols(files):
    out, back = Packet(0, A, B), Packet(0, B, A)
    frames = [
        back.ip(b"\0\0" + bytes(6), 1),  # a reply whose echo was missed
        out.ip(b"\x08\0" + bytes(6), 1),
        back.ip(b"\x08\0" + bytes(6), 1),
        out.ip(b"\3\3" + bytes(6), 1),  # port unreachable, each way
        back.ip(b"\3\3" + bytes(6), 1),
        Packet(0, A6, B6).ip(b"\x80\0" + bytes(6), 58),
        out.ip(bytes(8), 253),
        back.ip(bytes(8), 253),
    ]
    flows = read_flows(files(list(enumerate(frames))))
    assert outline(flows) == [
        *[((A[0], 8), 1, 1), ((B[0], 8), 1, 0), ((A[0], 3), 1, 0), ((B[0], 3), 1, 0)],
        *[((A6[0], 128), 1, 0), ((A[0], pd.NA), 1, 1)],
    ]
    assert flows.data["protocol"].tolist() == ["icmp"] * 5 + ["253"]
    assert not flows.data["destination_port"].any()


@pytest.mark.parametrize("snap", [54, 65535])
def test_sizes_ignore_padding_offload_and_snapping(files, net, snap):
    packets = [
        net.ipv4(6, net.tcp(b"")) + bytes(6),
        net.ipv4(6, net.tcp(bytes(9000)), length=0),
        net.ipv4(6, net.tcp(bytes(100), options=b"\1" * 12)),
    ]
    capture = net.pcap([net.ethernet(0x0800, one) for one in packets], snap=snap)
    sizes = ["source_packets", "source_bytes", "source_payload_bytes"]
    assert read_flows(files(capture)).data.loc[0, sizes].tolist() == [3, 9232, 9100]


def test_an_empty_ipv6_packet_is_not_offloaded(files, net):
    capture = net.pcap([net.ethernet(0x86DD, net.ipv6(99, b"") + bytes(6))])
    assert read_flows(files(capture)).data["source_bytes"].tolist() == [40]


def test_sequence_numbers_wrap(files):
    starts = [2**32 - 20, 10, 2**32 - 20, 40]
    packets = [Packet(0, A, B, "A", 30, start) for start in starts]
    assert read_flows(files(packets)).data.loc[0, "source_resent_bytes"] == 30


@pytest.mark.parametrize("ends", [(WEB, A), (A6, B6)])
@pytest.mark.parametrize("cuts", [(8,), (16,), (8, 16), (24, 32)])
def test_fragments_in_any_order(files, ends, cuts):
    pieces = Packet(0, *ends, "S", 20).fragments(*cuts)
    orphan = Packet(0, *ends, "S", 20).fragments(24, number=8)[1]
    for order in itertools.permutations(pieces):
        paths = files(list(enumerate([*order, orphan])))
        flows = read_flows(paths)
        assert outline(flows) == [(ends[0], len(pieces), 0)]
        counts = ["source_bytes", "source_payload_bytes", "source_syn_packets"]
        assert flows.data.loc[0, counts].tolist() == [sum(map(len, pieces)), 20, 1]
        assert flows.skipped == {"later fragment": 1}
    packets = read_payloads(paths, later_fragments=True).packets
    assert packets.groupby("flow")["length"].sum().to_dict() == {0: 20, -1: 16}
    assert set(packets["destination_port"][:-1]) == {ends[1][1]}
    assert len(read_payloads(paths).data) == 1


def test_datagram_numbers_may_repeat(files):
    frames = [*Packet(0, A, B, "A", 20).fragments(8, 24)] * 2
    frames += Packet(0, C, B, "R", 20).fragments(8, 24)
    flows = read_flows(files(list(enumerate(frames))))
    assert outline(flows) == [(A, 6, 0), (C, 3, 0)]
    assert flows.data["source_rst_packets"].tolist() == [0, 1]


def test_a_fragmented_tunnel_counts_its_inner_packet_once(files, net):
    inner = Packet(0, A, B, "A", 1460).ip()
    vxlan = net.udp(b"\x08" + bytes(7) + net.ethernet(0x0800, inner), (1, 4789))
    frames = [net.ipv4(17, vxlan[:1480], fragment=0x2000)]
    frames += [net.ipv4(17, vxlan[1480:], fragment=185)]
    flows = read_flows(files(list(enumerate(frames))))
    assert (outline(flows), flows.skipped) == ([(A, 1, 0)], {"later fragment": 1})
    assert flows.data.loc[0, "source_bytes"] == 1500


def test_what_only_looks_like_a_tunnel_is_its_senders():
    path = FAULTS / "looks_like_vxlan.pcap"
    flows = read_flows(path)
    assert flows.edges["source"].tolist() == ["192.0.2.9", "192.0.2.10"]
    assert (flows.data["source_bytes"].tolist(), flows.skipped) == ([1028, 1028], {})
    assert read_payloads(path).packets["length"].tolist() == [1000, 1000]


TUNNELS = {  # the protocol, the UDP port, and the headers before an inner IP packet
    "ip in ip": (4, None, b""),
    "gre": (47, None, b"\0\0\x08\0"),
    "erspan": (47, None, b"\0\0\x88\xbe" + bytes(12) + b"\x08\0"),
    "gre in udp": (17, 4754, b"\0\0\x08\0"),
    "vxlan": (17, 4789, b"\x08" + bytes(19) + b"\x08\0"),
    "geneve": (17, 6081, b"\0\0\x08\0" + bytes(4)),
    "gtp": (17, 2152, b"\x30\xff" + bytes(6)),
}


@pytest.mark.parametrize("name", TUNNELS)
def test_a_tunnel_opens_only_if_a_packet_fills_it(files, name):
    protocol, port, headers = TUNNELS[name]
    outer = Packet(0, C, (B[0], port))

    def wrap(content):
        body = headers + content
        udp = struct.pack(">4H", C[1], port, 8 + len(body), 0) if port else b""
        return outer.ip(udp + body, protocol)

    def sizes(frame, **options):
        flows = read_flows(files([(0, frame)]), **options)
        assert not flows.skipped
        return flows.data["source_bytes"].tolist()

    small, large = (
        Packet(0, A6 if n else A, B6 if n else B, None, n).ip() for n in (0, 500)
    )
    assert sizes(wrap(large)) == sizes(wrap(large + b"FCS!")) == [548]
    assert sizes(wrap(small.ljust(46, b"\0") + b"FCS!")) == [28]
    assert sizes(wrap(large), open_tunnels=False) == [len(wrap(large))]
    orphan = Packet(0, A, B, None, 500).fragments(8)[1]
    assert sizes(wrap(orphan)) == [520]
    for content in (b"z" * 500, b"\x41" * 500, small + bytes(500), large + bytes(20)):
        assert sizes(wrap(content)) == [len(wrap(content))]
        assert sizes(wrap(wrap(content))) == [len(wrap(content))]


def test_neither_tags_nor_fragments_hide_data_in_a_tunnel(files, net):
    def vxlan(kind, body):
        return net.udp(b"\x08" + bytes(7) + net.ethernet(kind, body), (1, 4789))

    inner = Packet(0, A, B, None, 46).ip()
    tagged = vxlan(0x8100, b"zz\x81\0" * 300 + b"zz\x08\0" + inner)
    long = vxlan(0x0800, inner + bytes(1000))
    for frames in (
        [net.ipv4(17, tagged)],
        [
            net.ipv4(17, long[:96], fragment=0x2000),
            net.ipv4(17, long[96:], fragment=12),
        ],
    ):
        flows = read_flows(files(list(enumerate(frames))))
        assert flows.data["destination_port"].tolist() == [4789]
        assert flows.data["source_bytes"].tolist() == [sum(map(len, frames))]


def test_payloads_of_closed_tunnels(files, net):
    paths = files(net.pcap([net.cases()["vxlan"][1]]))
    assert read_payloads(paths).packets["length"].tolist() == [7]
    packets = read_payloads(paths, open_tunnels=False).packets
    assert packets[["destination_port", "length"]].to_numpy().tolist() == [[4789, 57]]


def test_a_mirrors_copies(files, net):
    segment = Packet(0, A, B, "PA", 30)
    first = net.ethernet(0x0800, segment.ip())
    routed = segment._replace(ttl=63).ip(segment.transport())
    copy = net.ethernet(0x8100, b"\0\5\x08\0" + routed)
    other = net.ethernet(0x0800, segment.ip(number=8))
    paths = files(pcap([(0, first), (2e-5, other), (5e-5, copy), (0.2, first)], link=1))
    assert outline(read_flows(paths)) == [(A, 4, 0)]
    flows = read_flows(paths, drop_duplicates=True)
    assert (outline(flows), flows.skipped) == ([(A, 3, 0)], {"duplicate": 1})


def lone_syns(count, per_second):
    return [
        Packet(number / per_second, A, (B[0], 1 + number), "S")
        for number in range(count)
    ]


def test_idle_flows_leave_the_table(files):
    paths = files(lone_syns(5000, 100))
    flows = read_flows(paths, idle_timeout=5, max_open_flows=570)
    assert (len(flows.data), flows.n_ended_early) == (5000, 0)
    assert flows.edges["time"].is_monotonic_increasing


def test_at_the_cap_silent_flows_go_and_busy_ones_stay(files):
    packets = lone_syns(1000, 100)
    for row in range(0, 1000, 20):
        packets[row] = Packet(row / 100, C, WEB, "A")
    with pytest.warns(UserWarning, match="851 flows were written out .*flows=100"):
        flows = read_flows(files(packets), max_open_flows=100)
    assert Counter(outline(flows)) == {(A, 1, 0): 950, (C, 50, 0): 1}
    assert flows.n_ended_early == 851


def test_closed_flows_at_the_cap_are_not_cut_short(files):
    with warnings.catch_warnings(action="error"):
        flows = read_flows(files(talk(">S <R " * 50)), max_open_flows=3)
    assert (outline(flows), flows.n_ended_early) == ([(A, 1, 1)] * 50, 0)


@pytest.mark.parametrize("pattern", ["sum", "xor", "high bits", "ports"])
def test_crafted_ends_spread_over_the_buckets(pattern):
    packets, step = np.zeros(50_000, PACKET), np.arange(50_000, dtype=np.uint64)
    packets["has_flow"] = True
    if pattern == "ports":
        packets["port"] = np.c_[step, 100_000 - step]
    elif pattern == "high bits":
        packets["high"][:, 0] = packets["low"][:, 0] = step << 48
    else:
        packets["low"] = np.c_[step, step if pattern == "xor" else 2**20 - step]
    meters = _meter.Meter(), _meter.Meter()
    for meter in meters:
        assert not list(meter.count(packets, np.empty(len(packets), np.int64)))
        assert np.count_nonzero(meter._buckets) > 0.5 * len(packets)
    one, other = (meter._buckets > 0 for meter in meters)
    assert other[one].mean() < 0.2  # each meter has its own secret


def test_payloads_name_their_flows_across_files(files):
    packets = [
        Packet(0, A, B, "S"),
        Packet(1, A6, B6, None, 5),
        Packet(2, B, A, "A", 5),
    ]
    paths = files(packets, [Packet(3, B6, A6, None, 5), Packet(99, B6, A6, None, 5)])
    assert read_payloads(paths).packets["flow"].tolist() == [1, 0, 1, 2]
    assert read_flows(paths).connections["source"].tolist() == [A[0], A6[0], B6[0]]


@given(st.lists(st.ip_addresses(), min_size=1, max_size=20))
def test_addresses_are_spelled(files, hosts):
    packets = [
        Packet(0, (str(host), port), B if host.version == 4 else B6)
        for port, host in enumerate(hosts, 10_000)
    ]
    sources = read_flows(files(packets)).edges["source"]
    assert [ipaddress.ip_address(one) for one in sources] == hosts
    assert set(sources.cat.categories) == set(sources)


def test_a_column_that_begins_with_zeros(files, monkeypatch):
    monkeypatch.setattr(_meter, "_BATCH_SIZE", 3)
    data = read_flows(files([*lone_syns(10, 1), Packet(10, C, B, "U")])).data
    assert data["source_urg_packets"].tolist() == [0] * 10 + [1]
    data.loc[0, "source_fin_packets"] = 1
    assert data.filter(like="_fin_").sum().tolist() == [1, 0]


def test_no_flows(files):
    with pytest.warns(UserWarning, match="No packet could be put in a flow.*not IP"):
        flows = read_flows(files([(0, b"?" * 40)]), features="common")
    assert (flows.data.shape, flows.skipped) == ((0, 7), {"not IP": 1})


def test_progress(files, capsys):
    read_flows(files(talk(">S <R")))
    assert capsys.readouterr() == ("", "")
    read_flows(files(talk(">S <R")), verbose=True)
    assert "2.00 packets" in capsys.readouterr().err
