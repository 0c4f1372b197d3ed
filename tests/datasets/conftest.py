"""Small made-up files of every layout."""

import json
import socket
import struct
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest


def cells(line):
    return line.split(",")


RAW_HEADER = cells(
    "srcip,sport,dstip,dsport,proto,state,dur,sbytes,dbytes,sttl,dttl,sloss,dloss,"
    "service,Sload,Dload,Spkts,Dpkts,swin,dwin,stcpb,dtcpb,smeansz,dmeansz,"
    "trans_depth,res_bdy_len,Sjit,Djit,Stime,Ltime,Sintpkt,Dintpkt,tcprtt,synack,"
    "ackdat,is_sm_ips_ports,ct_state_ttl,ct_flw_http_mthd,is_ftp_login,ct_ftp_cmd,"
    "ct_srv_src,ct_srv_dst,ct_dst_ltm,ct_src_ ltm,ct_src_dport_ltm,ct_dst_sport_ltm,"
    "ct_dst_src_ltm,attack_cat,Label"
)
RAW_ROW = dict(zip(RAW_HEADER, map(str, range(100, 149)), strict=True)) | {
    "srcip": "192.0.2.1",
    "dstip": "198.51.100.7",
    "proto": "tcp",
    "state": "FIN",
    "service": "-",
    "dur": "0.25",
    "Sload": "12345.5",
    "stcpb": "4244790813",
    "Stime": "1421927414",
    "Ltime": "1421927415",
    "attack_cat": "",
    "Label": "0",
}
CICIDS_HEADER = cells(
    "Flow ID, Source IP, Source Port, Destination IP, Destination Port, Protocol,"
    " Timestamp, Flow Duration, Total Fwd Packets,Flow Bytes/s, Fwd Header Length,"
    " Down/Up Ratio, Fwd Header Length,Init_Win_bytes_forward, Label"
)
ZEEK_FIELDS = cells(
    "ts,uid,id.orig_h,id.orig_p,id.resp_h,id.resp_p,proto,service,duration,"
    "orig_bytes,resp_bytes,conn_state,local_orig,missed_bytes,history,orig_pkts"
)
ZEEK_ROWS = [
    "1700000000.25 C1 192.0.2.1 1032 198.51.100.7 80 tcp http 1.5 601 38 SF T 0 Sh 22",
    "1700000001.5 C2 2001:db8::1 3 2001:db8::2 4 icmp - - - - OTH F 0 - 1",
]


def raw_rows(*changes):
    return [RAW_HEADER, *(list((RAW_ROW | change).values()) for change in changes)]


def cicids_rows(*times_and_labels):
    row = "x,192.0.2.1,4965,198.51.100.7,80,6,{},1500000,3,8991.5,72,2,72,-1,{}"
    lines = [row.format(*pair) for pair in times_and_labels]
    return [CICIDS_HEADER, *(line.split(",") for line in lines)]


def payload_rows(*payloads_and_labels, width=6):
    header = [f"payload_byte_{number + 1}" for number in range(width)]
    return [
        [*header, "ttl", "total_len", "protocol", "t_delta", "label"],
        *(
            [*map(str, payload.ljust(width, b"\0")), "64", "1500", "tcp", "0.25", label]
            for payload, label in payloads_and_labels
        ),
    ]


def suricata_event(**changes):
    return {
        "timestamp": "2021-06-06T16:00:00.000000+0200",
        "flow_id": 12,
        "event_type": "flow",
        "src_ip": "192.0.2.1",
        "src_port": 48938,
        "dest_ip": "198.51.100.7",
        "dest_port": 445,
        "proto": "TCP",
        "flow": {
            "pkts_toserver": 2,
            "bytes_toserver": 120,
            "start": "2021-06-06T15:34:31.140759+0200",
            "end": "2021-06-06T15:34:33.000000+0200",
            "age": 2,
            "state": "closed",
            "alerted": True,
        },
        "tcp": {"tcp_flags": "1b", "tcp_flags_ts": "12", "state": "established"},
    } | changes


def as_text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def as_json(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def zeek_log(rows, path="conn"):
    top = f"#separator \\x09\n#unset_field\t-\n#path\t{path}\n"
    types = ["#types"] + ["string"] * len(rows[0])
    table = as_text([["#fields", *rows[0]], types, *rows[1:]], "\t")
    return top + table + "#close\t2024-01-01-00-00-00\n"


def assert_same(actual, expected):
    for name in expected.keys() - {"skipped", "ignored_columns"}:
        if isinstance(expected[name], pd.DataFrame):
            pd.testing.assert_frame_equal(actual[name], expected[name])
        else:
            np.testing.assert_array_equal(actual[name], expected[name])


@pytest.fixture
def write(tmp_path):
    def write(content, name="file"):
        content = as_text(content) if isinstance(content, list) else content
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def tables():
    """Builders of tables, and a sample of each layout as rows of cells."""
    samples = {
        "unsw": raw_rows({}, {"attack_cat": "DoS", "Label": "1"}, {"sport": "53"}),
        "cicids": cicids_rows(("6/7/2017 3:56", "DDoS"), ("6/7/2017 9:01", "BENIGN")),
        "zeek": [ZEEK_FIELDS, *(row.split() for row in ZEEK_ROWS)],
        "payloads": payload_rows((b"GET /\xff", "DoS Hulk"), (b"\0\n", "BENIGN")),
    }
    return SimpleNamespace(
        samples=samples,
        raw=raw_rows,
        cicids=cicids_rows,
        payloads=payload_rows,
        event=suricata_event,
        text=as_text,
        json=as_json,
        zeek=zeek_log,
        assert_same=assert_same,
    )


class Net:
    """Builders of packets and captures."""

    @staticmethod
    def udp(payload, ports=(40000, 40001)):
        return struct.pack(">4H", *ports, 8 + len(payload), 0) + payload

    @staticmethod
    def tcp(payload, options=b""):
        words = (5 + len(options) // 4) << 4
        header = struct.pack(">HHIIBBHHH", 40000, 40001, 1, 1, words, 24, 99, 0, 0)
        return header + options + payload

    @staticmethod
    def ipv4(protocol, body, options=b"", fragment=0, length=None):
        size = 20 + len(options)
        length = size + len(body) if length is None else length
        header = struct.pack(
            ">BxHHHBBH", 0x40 + size // 4, length, 7, fragment, 64, protocol, 0
        )
        return header + bytes([192, 0, 2, 1, 198, 51, 100, 7]) + options + body

    @staticmethod
    def ipv6(protocol, body):
        hosts = [socket.inet_pton(socket.AF_INET6, f"2001:db8::{n}") for n in (1, 2)]
        header = struct.pack(">IHBB", 6 << 28, len(body), protocol, 64)
        return header + b"".join(hosts) + body

    @staticmethod
    def ethernet(kind, body):
        return b"\2" * 6 + b"\4" * 6 + struct.pack(">H", kind) + body

    @staticmethod
    def pcap(frames, link=1, order="<", nano=False, snap=65535):
        magic = 0xA1B23C4D if nano else 0xA1B2C3D4
        return struct.pack(order + "IHH8xII", magic, 2, 4, snap, link) + b"".join(
            struct.pack(
                order + "4I", 1700000000 + n, 123, len(frame[:snap]), len(frame)
            )
            + frame[:snap]
            for n, frame in enumerate(frames)
        )

    @staticmethod
    def block(kind, body, order="<"):
        body += bytes(-len(body) % 4)
        size = struct.pack(order + "I", len(body) + 12)
        return struct.pack(order + "I", kind) + size + body + size

    def section(self, order="<"):
        body = struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1)
        return self.block(0x0A0D0D0A, body, order)

    def interface(self, link, order="<", resolution=6, offset=0, snap=0):
        options = struct.pack(order + "HHB3xHHq4x", 9, 1, resolution, 14, 8, offset)
        return self.block(1, struct.pack(order + "HxxI", link, snap) + options, order)

    def packet(self, frame, ticks=0, interface=0, order="<"):
        sizes = len(frame), len(frame)
        header = struct.pack(order + "5I", interface, *divmod(ticks, 2**32), *sizes)
        return self.block(6, header + frame, order)

    def cases(self):
        """Return a link type and a frame for each way of carrying b"payload"."""
        udp, tcp = self.udp(b"payload"), self.tcp(b"payload")
        v4, v6, ethernet = self.ipv4(17, udp), self.ipv6(6, tcp), self.ethernet
        pppoe = b"\x11\0\0\1" + struct.pack(">H", len(v4) + 2)
        snap = b"\xaa\xaa\3\0\0\0\x08\0" + v4
        extensions = (
            b"\x2b\0\1\4\0\0\0\0"  # hop-by-hop
            + b"\x2c\0\0\0\0\0\0\0"  # routing
            + b"\x3c\0\0\1\0\0\0\7"  # a first fragment
            + b"\x06\1\1\x0c".ljust(16, b"\0")  # destination options
        )
        inner, mirror = ethernet(0x0800, v4), b"\x20\0\0\1" + bytes(6)

        def gre(header, body=inner):
            return ethernet(0x0800, self.ipv4(47, header + body))

        def over_udp(port, header, body=inner):
            return ethernet(0x86DD, self.ipv6(17, self.udp(header + body, (1, port))))

        def gtp(flags, options=b""):
            header = struct.pack(">BBHI", flags, 255, len(options + v4), 1)
            return over_udp(2152, header + options, v4)

        frames = {
            "ethernet": ethernet(0x0800, v4),
            "padding": ethernet(0x0800, self.ipv4(6, tcp) + b"\xee" * 9),
            "padding in ipv6": ethernet(0x86DD, v6 + b"\xee" * 4),
            "vlan": ethernet(0x8100, b"\0\5\x08\0" + v4),
            "qinq": ethernet(0x88A8, b"\0\5\x81\0\0\6\x86\xdd" + v6),
            "pppoe": ethernet(0x8864, pppoe + b"\0\x21" + v4),
            "vn-tag": ethernet(0x8926, bytes(4) + b"\x08\0" + v4),
            "fabricpath": ethernet(0x8903, b"\0\x60" + inner + b"FCS!"),
            "mac-in-mac": ethernet(0x88E7, b"\0\0\0\1" + inner),
            "mpls": ethernet(0x8847, b"\0\1\0\x40\0\2\1\x40" + v4),
            "pseudowire": ethernet(
                0x8847, b"\0\2\1\x40\0\0\0\0" + ethernet(0x0800, v4)
            ),
            "snap": ethernet(len(snap), snap),
            "ipv4 options": ethernet(0x0800, self.ipv4(17, udp, b"\1" * 8)),
            "tcp options": ethernet(
                0x0800, self.ipv4(6, self.tcp(b"payload", b"\1" * 4))
            ),
            "offload": ethernet(0x0800, self.ipv4(6, tcp, length=0)),
            "first fragment": ethernet(0x0800, self.ipv4(17, udp, fragment=0x2000)),
            "ipv6 extensions": ethernet(0x86DD, self.ipv6(0, extensions + tcp)),
            "ipsec ah": ethernet(0x0800, self.ipv4(51, b"\6\2" + bytes(14) + tcp)),
            "6in4": ethernet(0x0800, self.ipv4(41, v6)),
            "gre": gre(b"\x20\0\x08\0\0\0\0\1", v4),
            "erspan I": gre(b"\0\0\x88\xbe"),
            "erspan II": gre(b"\x10\0\x88\xbe\0\0\0\1\x10" + bytes(7)),
            "erspan III": gre(b"\x10\0\x22\xeb\0\0\0\1" + mirror + b"\0\0"),
            "erspan III, subheader": gre(b"\0\0\x22\xeb" + mirror + b"\0\1" + bytes(8)),
            "vxlan": over_udp(4789, b"\x08\0\0\0\0\0\1\0"),
            "vxlan, extended": over_udp(4789, b"\x88\0\0\3\0\0\1\0"),
            "gre in udp": over_udp(4754, b"\0\0\x08\0", v4),
            "gtp": gtp(0x30),
            "gtp, numbered": gtp(0x32, b"\0\1\0\0"),
            "gtp, 5G": gtp(0x34, b"\0\0\0\x85\1\x10\1\0"),
            "geneve": over_udp(6081, b"\1\0\x65\x58\0\0\1\0" + b"\1\2\3\0"),
        }
        return {name: (1, frame) for name, frame in frames.items()} | {
            "cooked": (113, b"\0\0\0\1\0\6" + bytes(8) + b"\x08\0" + v4),
            "cooked 2": (276, b"\x86\xdd\0\0\0\0\0\1\0\1\0\6" + bytes(8) + v6),
            "ppp": (9, b"\0\x21" + v4),
            "ppp, framed": (50, b"\xff\3\0\x57" + v6),
            "cisco hdlc": (104, b"\x0f\0\x08\0" + v4),
            "raw": (101, v6),
            "raw ipv4": (228, v4),
            "loopback": (0, b"\x1e\0\0\0" + v6),
            "openbsd loopback": (108, b"\0\0\0\2" + v4),
        }

    def all_cases(self):
        """Return a pcapng capture of every case, each on an interface of its own."""
        cases = self.cases().values()
        return self.section() + b"".join(
            self.interface(link) + self.packet(frame, 10**15 + number, number)
            for number, (link, frame) in enumerate(cases)
        )


@pytest.fixture(scope="session")
def net():
    return Net()
