"""UNSW-NB15, raw and partitioned. Unlike other Argus tables, it counts IP bytes."""

from sklearn_advnids.datasets._layout import Sensor, words

_RAW_HEADER = words("""
    srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service
    sload dload spkts dpkts swin dwin stcpb dtcpb smeansz dmeansz trans_depth
    res_bdy_len sjit djit stime ltime sintpkt dintpkt tcprtt synack ackdat
    is_sm_ips_ports ct_state_ttl ct_flw_http_mthd is_ftp_login ct_ftp_cmd ct_srv_src
    ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm
    attack_cat label
""")
_FLAGS = ("is_ftp_login", "is_sm_ips_ports")

LAYOUT = Sensor(
    name="UNSW-NB15",
    features=words("""
        sport dsport dur proto service state spkts dpkts sbytes dbytes rate sttl dttl
        sload dload sloss dloss sinpkt dinpkt sjit djit swin stcpb dtcpb dwin tcprtt
        synack ackdat smean dmean trans_depth response_body_len ct_srv_src ct_state_ttl
        ct_dst_ltm ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm is_ftp_login
        ct_ftp_cmd ct_flw_http_mthd ct_src_ltm ct_srv_dst is_sm_ips_ports
    """),
    columns={
        "source": "srcip",
        "destination": "dstip",
        "time": "stime",
        "end": "ltime",
        "smean": "smeansz",
        "dmean": "dmeansz",
        "response_body_len": "res_bdy_len",
        "sinpkt": "sintpkt",
        "dinpkt": "dintpkt",
        "attack": "attack_cat",
    },
    kinds={"service": "lower", "state": "upper"} | dict.fromkeys(_FLAGS, "flag"),
    common={
        "duration": "dur",
        "source_packets": "spkts",
        "destination_packets": "dpkts",
        "source_bytes": "sbytes",
        "destination_bytes": "dbytes",
    },
    header=_RAW_HEADER,
    n_optional=2,
    row_start=r"(\d+\.){3}\d+,[^,]*,(\d+\.){3}\d+,",
    keep_dash=("service", "state"),
    attacks=words("""
        Analysis Backdoor DoS Exploits Fuzzers Generic Reconnaissance Shellcode Worms
    """),
    blank_attack="Normal",
)
