"""The meter on real captures, against Zeek, nfstream, CICFlowMeter and tshark."""

import io
import shutil
import subprocess

import pandas as pd
import pytest

from sklearn_advnids.datasets import read_flows

ENDS = ["source", "source_port", "destination", "destination_port"]
PACKETS = ["source_packets", "destination_packets"]
BYTES = ["source_bytes", "destination_bytes"]
PAYLOAD = ["source_payload_bytes", "destination_payload_bytes"]


def metered(path):
    flows = read_flows(path)
    table = flows.data.drop(columns="destination_port").join(flows.connections[ENDS])
    return table.astype({"source": str, "destination": str})


def totals(table, names=None):
    """Add up the rows that have the same ends, which are the first four columns."""
    table = table if names is None else table[names]
    sums = table.groupby(list(table.columns[:4])).sum()
    return dict(zip(sums.index, sums.to_numpy().tolist(), strict=True))


def test_equals_zeek(data_dir):
    paths = sorted(data_dir.glob("metered/zeek_*.pcap*"))
    assert paths
    theirs = ["id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p"]
    theirs += ["orig_pkts", "resp_pkts", "orig_ip_bytes", "resp_ip_bytes"]
    for path in paths:
        lines = path.with_suffix(".conn.log").read_text().splitlines()
        fields = next(line for line in lines if line.startswith("#fields")).split()[1:]
        rows = io.StringIO("\n".join(line for line in lines if line[0] != "#"))
        log = pd.read_csv(rows, sep="\t", names=fields)
        # Zeek lists a tunnel itself too, and turns round UDP from a service's port.
        log = log[~log["id.resp_p"].isin([4789, 6081])].copy()
        turned = (log["proto"] == "udp") & log["history"].str.startswith("^d")
        back = [*theirs[2:4], *theirs[:2], *theirs[5:3:-1], *theirs[:5:-1]]
        log.loc[turned, theirs] = log.loc[turned, back].set_axis(theirs, axis=1)
        assert turned.sum() == 2 * ("dhcp" in path.name)
        flows = metered(path)
        assert totals(flows, ENDS + PACKETS + BYTES) == totals(log, theirs), path.name
        # Zeek ends a connection 5 s after its SYN if it has seen no answer.
        assert len(flows) == len(log) or "half-duplex" in path.name


def test_a_scan_equals_nfstream_and_cicflowmeter_but_for_icmp(data_dir):
    flows = metered(data_dir / "metered/nmap.pcap")
    is_icmp = flows["protocol"] == "icmp"

    nfstream = pd.read_csv(data_dir / "metered/nmap.nfstream.csv.gz")
    theirs = ["src_ip", "src_port", "dst_ip", "dst_port"]
    theirs += [
        f"{way}_{x}" for x in ("packets", "bytes") for way in ("src2dst", "dst2src")
    ]
    expected = totals(nfstream[nfstream["protocol"] != 1], theirs)
    assert totals(flows[~is_icmp], ENDS + PACKETS + BYTES) == expected
    assert flows[BYTES].to_numpy().sum() == nfstream["bidirectional_bytes"].sum()

    cic = pd.read_csv(data_dir / "metered/nmap.cicflowmeter.csv.gz")
    theirs = ["Src IP", "Src Port", "Dst IP", "Dst Port"]
    theirs += ["Total Fwd Packet", "Total Bwd packets"]
    theirs += [f"Total Length of {way} Packet" for way in ("Fwd", "Bwd")]
    expected = totals(cic[cic["Protocol"] != 1], theirs)
    assert totals(flows[~is_icmp], ENDS + PACKETS + PAYLOAD) == expected
    assert (~is_icmp).sum() == (cic["Protocol"] != 1).sum()


@pytest.mark.skipif(not shutil.which("tshark"), reason="no tshark")
@pytest.mark.parametrize("name", ["nmap.pcap", "sessions.pcap"])
def test_connections_are_tsharks_streams(data_dir, name):
    path, fields = data_dir / "metered" / name, ["tcp.stream", "ip.len", "tcp.len"]
    command = ["tshark", "-n", "-r", path, "-Y", "tcp", "-Tfields"]
    command += [f"-e{field}" for field in fields]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    packets = pd.read_csv(io.BytesIO(output), sep="\t", names=fields)
    streams = packets.assign(count=1).groupby("tcp.stream").sum()
    flows = metered(path).query("protocol == 'tcp'")
    for theirs, ours in (("count", PACKETS), ("ip.len", BYTES), ("tcp.len", PAYLOAD)):
        assert flows[ours].sum(axis=1).tolist() == streams[theirs].tolist()
