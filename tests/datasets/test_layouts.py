"""One made-up flow, as each sensor would write it, has the same common features.

The flow is TCP to port 443 and lasts 1.5 s. It has 6 packets and 420 IP bytes from the
source, and 5 packets and 1,168 back. Every TCP header has 32 bytes.
"""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sklearn_advnids.datasets import Layout, iter_flows, read_flows

COMMON = {
    "protocol": "tcp",
    "destination_port": 443,
    "duration": 1.5,
    "source_packets": 6,
    "destination_packets": 5,
    "source_bytes": 420,
    "destination_bytes": 1168,
}
ENDS = "192.0.2.1,50000,198.51.100.7,443"
START = pd.Timestamp("2023-11-14 22:13:20")
PYTHON_PORT = (
    "src_ip,src_port,dst_ip,dst_port,protocol,timestamp,flow_duration,flow_byts_s,"
    "fwd_pkts_s,tot_fwd_pkts,tot_bwd_pkts,totlen_fwd_pkts,totlen_bwd_pkts,"
    f"fwd_header_len,bwd_header_len\n{ENDS},6,2023-11-14 22:13:20,"
    "{},1161.3,4,6,5,504,1238,120,100"
)
NFSTREAM = (
    "id,src_ip,src_port,dst_ip,dst_port,protocol,bidirectional_first_seen_ms,"
    "bidirectional_duration_ms,src2dst_packets,dst2src_packets,src2dst_bytes,"
    f"dst2src_bytes,bidirectional_min_ps\n7,{ENDS},6,1700000000000,1500,6,5,"
)
NETFLOW = (
    "FLOW_START_MILLISECONDS,IPV4_SRC_ADDR,L4_SRC_PORT,IPV4_DST_ADDR,L4_DST_PORT,"
    "PROTOCOL,IN_BYTES,OUT_BYTES,IN_PKTS,OUT_PKTS,FLOW_DURATION_MILLISECONDS,Label,"
    f"Attack\n1700000000000,{ENDS},6,420,1168,6,5,{{}},1,scanning"
)
ZEEK = "duration,orig_pkts,orig_ip_bytes,resp_pkts,resp_ip_bytes"
TABLES = {
    "unsw": "srcip,sport,dstip,dsport,proto,dur,sbytes,dbytes,spkts,dpkts,stime,"
    f"attack_cat\n{ENDS},tcp,1.5,420,1168,6,5,1700000000,Worms",
    "cicids2017": "Source IP, Source Port, Destination IP, Destination Port, Protocol,"
    " Timestamp, Flow Duration, Total Fwd Packets, Total Backward Packets,Total Length"
    " of Fwd Packets, Total Length of Bwd Packets, Fwd Header Length, Bwd Header Length"
    f", Label\n{ENDS},6,2023-11-14 22:13:20.0,1500000,6,5,108,908,192,160,DrDoS_NTP",
    "cse2018": "Src IP,Src Port,Dst IP,Dst Port,Protocol,Timestamp,Flow Duration,Tot "
    "Fwd Pkts,Tot Bwd Pkts,TotLen Fwd Pkts,TotLen Bwd Pkts,Flow Byts/s,Fwd Header Len,"
    f"Bwd Header Len,Label\n{ENDS},6,14/11/2023 22:13:20,1500000,6,5,108,908,677.3,192,"
    "160,Infilteration",
    "java": "Src IP,Src Port,Dst IP,Dst Port,Protocol,Timestamp,Flow Duration,Total Fwd"
    " Packet,Total Bwd packets,Total Length of Fwd Packet,Total Length of Bwd Packet,"
    f"Fwd Header Length,Bwd Header Length,Label\n{ENDS},6,14/11/2023 10:13:20 PM,"
    "1500000,6,5,108,908,192,160,FTP-Patator - Attempted",
    "python 0.1": PYTHON_PORT.format(1500000),
    "python 0.4": PYTHON_PORT.format(1.5),
    "netflow": NETFLOW.format(1500),
    "netflow, wrapped": NETFLOW.format((2**32 - 1500000) // 1000),
    "argus": "SrcAddr,Sport,DstAddr,Dport,StartTime,Dur,Proto,Dir,TotPkts,TotBytes,"
    f"SrcBytes,SrcPkts,Label\n{ENDS},2023/11/14 22:13:20.000000,1.5,tcp,   ->,11,1742,"
    "504,6,flow=From-Botnet-V42-TCP-Established",
    "bot-iot": "pkSeqID,saddr,sport,daddr,dport,stime,proto,dur,spkts,dpkts,sbytes,"
    f"dbytes,attack,category\n7,{ENDS},1700000000.0,tcp,1.5,6,5,504,1238,1,Theft",
    "nfstream, frames": NFSTREAM + "504,1238,66",
    "nfstream, IP": NFSTREAM + "420,1168,52",
    "uwf": "src_ip_zeek,src_port_zeek,dest_ip_zeek,dest_port_zeek,proto,ts,"
    f"{ZEEK},label_tactic\n{ENDS},tcp,1.7E9,1.5,6,420,5,1168,Credential Access",
    "iot-23": "origin_address,origin_port,response_address,response_port,protocol,"
    f"timestamp,{ZEEK},label,detailed_label\n{ENDS},tcp,1700000000,1.5,6,420,5,1168,"
    "Malicious,C&C",
    "ton-iot": "src_ip,src_port,dst_ip,dst_port,proto,ts,duration,src_pkts,"
    "src_ip_bytes,dst_pkts,dst_ip_bytes,dns_AA,label,type\n"
    f"{ENDS},tcp,1700000000,1.5,6,420,5,1168,-,1,password",
    "suricata": "src_ip,src_port,dest_ip,dest_port,proto,flow.start,flow.end,"
    "flow.pkts_toserver,flow.pkts_toclient,flow.bytes_toserver,flow.bytes_toclient\n"
    f"{ENDS},TCP,2023-11-14T23:13:20+0100,2023-11-14T23:13:21.5+0100,6,5,504,1238",
}
KDD = "0,tcp,http,SF,215,4507" + ",0" * 35


def read(text, **options):
    return read_flows(io.BytesIO(text.encode()), **options)


def frame(name):
    return pd.read_csv(io.StringIO(TABLES[name]))


def common(table):
    return read_flows(table, features="common").data


@pytest.mark.parametrize("name", TABLES)
def test_every_sensor_gives_the_same_flow(name):
    flows = read(TABLES[name], features="common")
    assert list(flows.data.loc[0].items()) == list(COMMON.items())
    assert flows.data.dtypes.tolist() == ["category", *[np.float64] * 6]
    end = START + pd.Timedelta("1.5s")
    connection = ["192.0.2.1", 50000, "198.51.100.7", 443, "tcp", START, end]
    assert flows.connections.iloc[0, :7].tolist() == connection
    assert flows.connections.loc[0, "id"] == (7 if "\n7," in TABLES[name] else 0)
    assert flows.target is None or flows.target.tolist() == [1]
    native = read(TABLES[name])
    pd.testing.assert_frame_equal(native.connections, flows.connections)
    assert native.ignored_columns == []
    assert native.data.join(native.edges).shape == (1, native.data.shape[1] + 3)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("library", [pd, pl])
def test_frames_equal_files(tables, name, library):
    table = library.read_csv(io.StringIO(TABLES[name]))
    tables.assert_same(read_flows(table), read(TABLES[name]))


@pytest.mark.parametrize("name", TABLES)
def test_saved_again(tables, name):
    table = frame(name).iloc[:, ::-1].rename(columns=str.upper)
    text = "Report\n\n" + table.to_csv(sep=";", decimal=",") + ";;\n"
    expected = read(TABLES[name], features="common")
    tables.assert_same(read(text, features="common"), expected)


def test_dialects_share_their_names():
    names = [
        list(read(TABLES[name]).data) for name in ("cicids2017", "java", "cse2018")
    ]
    assert names[0] == names[1] == [one for one in names[2] if one != "flow_bytes_s"]


def test_cicflowmeter_headers_that_are_wrong():
    table = pd.concat([frame("java")] * 2).assign(Protocol=[17, 6])
    table["Fwd Header Length"] = [192, -32000]
    assert common(table)["source_bytes"].tolist() == [108 + 6 * 28, 108 + 6 * 40]


def test_cicflowmeter_without_a_protocol():
    table = pd.concat([frame("java")] * 3).drop(columns="Protocol")
    table = table.assign(Init_Win_bytes_forward=[0, -1, 0])
    table = table.assign(min_seg_size_forward=[20, 32, 8])
    assert common(table)["protocol"].tolist() == ["tcp", "udp", "udp"]


def test_negative_durations():
    table = pd.concat([frame("java")] * 2).assign(**{"Flow Duration": [-1, -1e11]})
    np.testing.assert_equal(common(table)["duration"].values, [0, np.nan])


def test_afternoons_of_2018():
    times = ["20/02/2018 01:47:37", "20/02/2018 08:47:37", "2018-02-20 01:47:37.5"]
    table = pd.concat([frame("cse2018")] * 3).assign(Timestamp=times)
    assert read_flows(table).edges["time"].dt.hour.tolist() == [13, 8, 1]


def test_month_first_copy_of_2018():
    times = ["2/28/2018 9:00", "2/28/2018 9:01", "3/1/2018 9:00"]
    table = pd.concat([frame("cse2018")] * 3).assign(Timestamp=times)
    assert read_flows(table).edges["time"].dt.day.tolist() == [28, 28, 1]
    assert read_flows(table[2:]).edges["time"].dt.day.tolist() == [1]


def test_protocols_without_ports():
    netflow = pd.concat([frame("netflow")] * 4).assign(PROTOCOL=[1, 58, 47, 253])
    zeek = pd.concat([frame("uwf")] * 4).assign(ip_proto=[1, 58, 47, 253])
    zeek["proto"] = ["icmp", "icmp", "unknown_transport", "unknown_transport"]
    pd.testing.assert_frame_equal(common(netflow), common(zeek))
    assert common(zeek)["protocol"].tolist() == ["icmp", "icmp", "gre", "253"]
    assert common(zeek)["destination_port"].tolist() == [0] * 4


def test_nfstream_counts_one_way_through_a_file():
    text = NFSTREAM + "420,1168,52\n" + NFSTREAM.split("\n")[1] + "600,1168,100"
    chunks = iter_flows(io.BytesIO(text.encode()), 1, features="common")
    assert [chunk.data["source_bytes"].item() for chunk in chunks] == [420, 600]
    with pytest.raises(ValueError, match="accounting_mode=1"):
        read(NFSTREAM + "108,908,0", features="common")


@pytest.mark.parametrize(
    ("name", "column", "message"),
    [
        ("unsw", "dsport", r"\['destination_port'\].*\['dsport'\]"),
        ("argus", "SrcBytes", r"'source_bytes'.*need the columns \['srcbytes'\]"),
        ("uwf", "orig_ip_bytes", r"\['source_bytes'\].*\['orig_ip_bytes'\]"),
    ],
)
def test_common_features_that_a_file_cannot_give(name, column, message):
    table = frame(name).assign(service="ssl", conn_state="SF").drop(columns=column)
    for text in (table.to_csv(), table.to_json(orient="records", lines=True)):
        assert len(read(text).data) == 1
        with pytest.raises(ValueError, match=message):
            read(text, features="common")


def test_packet_counts_that_a_sensor_lacks_are_nan():
    with pytest.warns(UserWarning, match="source_packets.*are NaN") as caught:
        flow = common(frame("argus").drop(columns="SrcPkts")).loc[0].tolist()
    np.testing.assert_equal(flow, ["tcp", 443, 1.5, np.nan, np.nan, 504, 1238])
    assert len(caught) == 1


def test_netflow_without_times():
    flows = read_flows(frame("netflow").drop(columns="FLOW_START_MILLISECONDS"))
    assert flows.edges is None
    assert flows.connections.loc[0, "source"] == "192.0.2.1"


@pytest.mark.parametrize("end", [",{},21", ",{}.", ",{}"])
@pytest.mark.parametrize(
    "title", ["", "@relation kdd\n@attribute 'a' {'0', '1'}\n@data\n"]
)
def test_kdd_needs_no_header(title, end):
    rows = [KDD + end.format(label) for label in ("neptune", "normal")]
    flows = read(title + "\n".join(rows))
    assert (flows.data.shape, flows.skipped) == ((2, 41), {})
    assert flows.data.loc[0, ["service", "dst_bytes"]].tolist() == ["http", 4507]
    assert flows.attack.tolist() == ["neptune", "Normal"]
    numbered = pd.read_csv(io.StringIO("\n".join(rows)), header=None)
    pd.testing.assert_frame_equal(read_flows(numbered).data, flows.data)


def test_kdd_under_the_names_that_people_give_it():
    names = read(KDD).data.rename(
        columns={"is_host_login": "is_hot_login", "srv_serror_rate": "srv_error_rate"}
    )
    assert read(f"{','.join(names)}\n{KDD}").data.shape == (1, 41)


@pytest.mark.parametrize("name", ["tunnel_parents   label   detailed-label", "label"])
def test_iot_23_as_pandas_reads_it(name):
    cells = ["(empty)   Benign   -", "-   benign   -", "-   Malicious   C&C"]
    table = frame("iot-23").iloc[[0] * 4, :-2]
    table[name] = [*cells, "(empty)   Malicious   -"]
    for flows in (read_flows(table), read(table.to_csv())):
        assert flows.target.tolist() == [0, 0, 1, 1]
        assert flows.attack.tolist() == ["Normal", "Normal", "C&C", "Attack"]


def test_seconds_are_not_taken_for_microseconds():
    table = frame("python 0.4").drop(columns=["src_ip", "dst_ip"])
    with pytest.raises(ValueError, match=r"durations are in seconds.*src_ip"):
        common(table)
    assert read_flows(table).data["flow_duration"].tolist() == [1.5]


def test_bot_iot_needs_no_header():
    row = (
        '1,1526344121.18,"e","arp","192.0.2.1","-1","192.0.2.3","",4,240,"CON",'
        '1526345317.18,9,1195.9,0.1,0.0,"","",0.1,0.1,0.1,"","","","",2,2,120,120,0.1,'
        '0.1,0.1,0,"Normal","Normal"'
    )
    flows = read(row, features="common")
    assert flows.data.loc[0].tolist() == ["arp", 0, 1195.9, 2, 2, 92, 92]
    assert flows.attack.tolist() == ["Normal"]


@pytest.mark.parametrize("features", ["native", "common"])
def test_our_own_flows_read_back(data_dir, features):
    flows = read_flows(data_dir / "metered/sessions.pcap", features=features)
    again = read(flows.data.join(flows.edges).to_csv())
    pd.testing.assert_frame_equal(again.data, flows.data)


def test_a_table_with_only_usual_names_is_no_sensor():
    with pytest.raises(ValueError, match=r"no known header.*Layout"):
        read(f"src_ip,src_port,dst_ip,dst_port,protocol,duration,service\n{ENDS},6,1,x")


OWN = "Zone;Client;Server;Proto;Port;Millis;Out;In;Sent;Got;When;Größe;Verdict\n" + (
    "DMZ;192.0.2.1;198.51.100.7;6;443;1500;6;5;504;1168;1700000000000;1,5;{}\n" * 2
).format("pass", "Worm X")
OWN_COLUMNS = {
    "zone": "Zone",
    "source": "client",
    "destination": ("Host", "Server"),
    "time": "When",
    "protocol": "Proto",
    "destination_port": "Port",
    "millis": "Millis",
    "source_packets": "Out",
    "destination_packets": "In",
    "sent": "Sent",
    "destination_bytes": "Got",
    "size": "Größe",
    "label": "Verdict",
}


def test_own_layout():
    layout = Layout(
        OWN_COLUMNS,
        kinds={"zone": "lower"},
        common={
            "duration": lambda millis: millis / 1000,
            "source_bytes": lambda sent, source_packets: sent - 14 * source_packets,
        },
    )
    flows = read(OWN, layout=layout, benign_label="pass")
    assert flows.data.loc[0].tolist() == ["dmz", "6", 443, 1500, 6, 5, 504, 1168, 1.5]
    assert flows.attack.tolist() == ["Normal", "Worm X"]
    assert flows.edges.loc[0].tolist() == ["192.0.2.1", "198.51.100.7", START]
    flows = read(OWN, layout=layout, benign_label="pass", features="common")
    assert flows.data.loc[0].to_dict() == COMMON


def test_own_layout_that_does_not_fit():
    with pytest.raises(ValueError, match=r"lacks \['TTL'\].*Its columns are \['Zone'"):
        read(OWN, layout=Layout(OWN_COLUMNS | {"ttl": "TTL"}))
    with pytest.raises(ValueError, match=r"lacks the columns \['TTL'\].*begins 'Zone"):
        read(OWN, layout=Layout({"ttl": "TTL"}))
    with pytest.raises(ValueError, match=r"lacks the columns \['TTL'\] "):
        read(OWN, layout=Layout({"zone": "Zone", "ttl": "TTL"}))
    with pytest.raises(ValueError, match="unreadable zone"):
        read(OWN, layout=Layout(OWN_COLUMNS))
    with pytest.raises(ValueError, match=r"\['duration', 'source_bytes'\]"):
        read(OWN, layout=Layout(OWN_COLUMNS), features="common")
    for options, message in [
        ({"kinds": {"zone": "words"}}, "kinds may be.*'words'"),
        ({"kinds": {"Zone": "text"}}, "columns lacks.*'Zone'"),
        ({"common": {"bytes": "sent"}}, "common may have.*'bytes'"),
    ]:
        with pytest.raises(ValueError, match=message):
            Layout(OWN_COLUMNS, **options)


def test_two_meters_agree_on_one_capture(data_dir):
    tables = []
    for meter in ("nfstream", "cicflowmeter"):
        flows = read_flows(data_dir / f"metered/nmap.{meter}.csv.gz", features="common")
        table = flows.data.join(flows.connections[["source", "source_port"]])
        table = table[table.pop("protocol") == "tcp"].astype({"source": str})
        keys = ["source", "source_port", *list(COMMON)[1:5:2], "destination_packets"]
        tables.append(table.set_index(keys))
    ours, theirs = tables[0].align(tables[1], join="inner")
    assert len(ours) > 1000
    np.testing.assert_allclose(ours["duration"], theirs.pop("duration"), atol=1e-3)
    pd.testing.assert_frame_equal(ours.drop(columns="duration"), theirs)


@pytest.mark.parametrize(
    ("name", "shape", "n_malicious"),
    [
        ("netflow_v2_ton_iot.csv.gz", (50822, 41), 32523),
        ("cicids2017_corrected.csv.gz", (25127, 84), 22627),
        ("cicddos2019.csv.gz", (8000, 80), 7500),
        ("cse_cic_ids2018_renamed.csv.gz", (180, 78), 140),
        ("argus_ctu13_head.binetflow.gz", (531, 11), 0),
        ("uwf_zeekdata22_head.csv.gz", (16, 16), 16),
        ("zeek_iot23_honeypots_renamed.csv.gz", (1956, 16), 0),
    ],
)
def test_public_tables(data_dir, name, shape, n_malicious):
    flows = read_flows(data_dir / "flows" / name)
    assert (flows.data.shape, np.nansum(flows.target)) == (shape, n_malicious)
    assert flows.data.iloc[:, :3].notna().mean().min() > 0.99


def test_unwrapped_durations_cover_each_direction(data_dir):
    path = data_dir / "flows/netflow_v2_cse_cic_ids2018.csv.gz"
    longer = pd.read_csv(path)[["DURATION_IN", "DURATION_OUT"]].max(axis=1) / 1000
    assert (common(path)["duration"] - longer).between(0, 0.02).all()
