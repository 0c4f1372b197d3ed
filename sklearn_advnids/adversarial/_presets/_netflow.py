"""The NetFlow data sets, versions 1 to 3, which nProbe measured."""

from sklearn_advnids.adversarial._presets._entry import (
    AMOUNT,
    BYTE,
    COUNT,
    ENDING,
    HEADER,
    PACE,
    PORT,
    REQUESTS,
    RESENT,
    SEGMENTS,
    SIZES,
    TARGET,
    WINDOWS,
    Entry,
    reply_bytes,
    reply_packets,
)

_TIMING = "second_bytes avg_throughput iat_min iat_max iat_avg iat_stddev"

ENTRIES = (
    Entry("fixed", "protocol l4_dst_port", TARGET),
    reply_packets("out_pkts"),
    reply_bytes("out_bytes", "out_pkts"),
    Entry("sent", "in_pkts in_bytes", SIZES, COUNT),
    Entry("sent", "flow_duration_milliseconds", PACE, AMOUNT),
    Entry("free", "duration_in duration_out", PACE, AMOUNT),
    Entry(
        "free",
        " ".join(
            f"{direction}_{name}"
            for direction in ("src_to_dst", "dst_to_src")
            for name in _TIMING.split()
        ),
        PACE,
        AMOUNT,
    ),
    Entry("free", "icmp_type icmp_ipv4_type", HEADER, COUNT),
    Entry("free", "l4_src_port dns_query_id", HEADER, PORT),
    Entry("free", "min_ttl max_ttl", "It includes the client's own TTL.", BYTE),
    Entry("free", "tcp_flags client_tcp_flags server_tcp_flags", ENDING, COUNT),
    Entry(
        "free",
        "tcp_win_max_in tcp_win_max_out",
        WINDOWS,
        COUNT,
    ),
    Entry(
        "free",
        "longest_flow_pkt shortest_flow_pkt min_ip_pkt_len max_ip_pkt_len "
        "num_pkts_up_to_128_bytes num_pkts_128_to_256_bytes num_pkts_256_to_512_bytes "
        "num_pkts_512_to_1024_bytes num_pkts_1024_to_1514_bytes",
        SEGMENTS,
        COUNT,
    ),
    Entry(
        "free",
        "retransmitted_in_bytes retransmitted_in_pkts retransmitted_out_bytes "
        "retransmitted_out_pkts",
        RESENT,
        COUNT,
    ),
    Entry(
        "free",
        "l7_proto",
        "nProbe infers it from bytes that the client can disguise.",
    ),
    Entry(
        "free",
        "dns_query_type dns_ttl_answer ftp_command_ret_code",
        REQUESTS,
        COUNT,
    ),
)
