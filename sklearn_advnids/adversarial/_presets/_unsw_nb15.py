"""UNSW-NB15, raw or partitioned, which Argus and Bro measured."""

from sklearn_advnids.adversarial._presets._entry import (
    AMOUNT,
    BYTE,
    COUNT,
    ENDING,
    HEADER,
    PACE,
    PORT,
    RATIO,
    REQUESTS,
    SIZES,
    TARGET,
    TTL,
    Entry,
    Values,
    reply_bytes,
    reply_packets,
)

ENTRIES = (
    Entry("fixed", "proto dsport", TARGET),
    Entry(
        "fixed",
        "service",
        "The attack must speak the protocol of its target. This assumes that it cannot "
        "do so in a way that Bro fails to recognize.",
    ),
    Entry(
        "fixed",
        "dttl",
        "The victim writes it, and it is 0 without a reply. In this data set it also "
        "tells the test bed's hosts apart, which it won't on another network.",
    ),
    Entry(
        "fixed",
        "response_body_len",
        "It is the content of the reply, however that is cut or compressed. A client "
        "that adds other requests draws another reply, and is not bound.",
    ),
    reply_packets("dpkts"),
    reply_bytes(
        "dbytes",
        "dpkts",
        most_header=20 + 60,  # IPv4, and TCP full of options
        # The test bed recorded each packet twice, and dloss counts the second copies.
        resent="1460 * max(2 * dloss - dpkts, 0)",
    ),
    Entry("sent", "sbytes", SIZES, Values(24, None, whole=True)),
    Entry("sent", "spkts", SIZES, Values(1, None, whole=True)),
    Entry("sent", "sloss", SIZES, COUNT),
    Entry("sent", "dur", PACE, Values(1e-6, None, whole=False)),
    Entry("derived", "smean smeansz", RATIO, COUNT, "sbytes / spkts"),
    Entry("derived", "rate", RATIO, AMOUNT, "(spkts + dpkts - 1) / dur"),
    Entry("derived", "sload", RATIO, AMOUNT, "8 * sbytes * (spkts - 1) / spkts / dur"),
    Entry(
        "derived",
        "dload",
        RATIO,
        AMOUNT,
        "8 * dbytes * (dpkts - 1) / max(dpkts, 1) / dur",
    ),
    Entry("derived", "tcprtt", RATIO, AMOUNT, "synack + ackdat"),
    Entry("free", "sttl", HEADER, TTL),
    Entry("free", "sport", HEADER, PORT),
    Entry("free", "swin", HEADER, BYTE),
    Entry("free", "stcpb", HEADER, Values(0, 2**32 - 1, whole=True)),
    Entry("free", "is_sm_ips_ports", HEADER, Values(0, 1, whole=True)),
    Entry("free", "state", ENDING),
    Entry(
        "free", "sjit djit sinpkt sintpkt dinpkt dintpkt synack ackdat", PACE, AMOUNT
    ),
    Entry("free", "dmean dmeansz", RATIO, AMOUNT),
    Entry("free", "dloss", "The client can have data sent again.", COUNT),
    Entry(
        "free", "dwin", "Argus keeps a late window, which the client can fill.", BYTE
    ),
    Entry(
        "free",
        "dtcpb",
        "The victim draws it anew for each attempt.",
        Values(0, 2**32 - 1, whole=True),
    ),
    Entry(
        "free",
        "trans_depth ct_flw_http_mthd ct_ftp_cmd is_ftp_login",
        REQUESTS,
        COUNT,
    ),
    Entry(
        "free",
        "ct_state_ttl",
        "It is computed from the client's TTL.",
        Values(0, 6, whole=True),
    ),
    Entry(
        "free",
        "ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm ct_dst_sport_ltm "
        "ct_dst_src_ltm",
        "It counts among the last 100 connections, so slowing down changes it.",
        Values(1, 100, whole=True),
    ),
)
