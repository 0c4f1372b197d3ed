"""Tables of Argus, such as CTU-13 and Bot-IoT, which count whole frames."""

from sklearn_advnids.datasets._layout import ETHERNET, Sensor, words

LAYOUT = Sensor(
    name="Argus",
    features=words("""
        dur proto sport dir dport state flgs stos dtos sttl dttl totpkts srcpkts dstpkts
        totbytes srcbytes dstbytes totappbytes sappbytes dappbytes rate srcrate dstrate
        load srcload dstload loss srcloss dstloss ploss srcwin dstwin srcjitter
        dstjitter sintpkt dintpkt shops dhops tcprtt synack ackdat seq mean stddev sum
        min max flgs_number proto_number state_number tnbpsrcip tnbpdstip tnp_psrcip
        tnp_pdstip tnp_perproto tnp_per_dport ar_p_proto_p_srcip ar_p_proto_p_dstip
        n_in_conn_p_dstip n_in_conn_p_srcip ar_p_proto_p_sport ar_p_proto_p_dport
        pkts_p_state_p_protocol_p_destip pkts_p_state_p_protocol_p_srcip
    """),
    # A field has one name in the headers that ra prints, and another in Bot-IoT.
    columns={
        "id": "pkSeqID",
        "time": ("StartTime", "stime"),
        "end": ("LastTime", "ltime"),
        "source": ("SrcAddr", "saddr"),
        "destination": ("DstAddr", "daddr"),
        "totpkts": ("TotPkts", "pkts"),
        "srcpkts": "spkts",
        "dstpkts": "dpkts",
        "totbytes": ("TotBytes", "bytes"),
        "srcbytes": "sbytes",
        "dstbytes": "dbytes",
        "totappbytes": "TotAppByte",
        "srcrate": "srate",
        "dstrate": "drate",
        "attack": ("category", "Label"),
        "label": "attack",
    },
    kinds={
        "id": "numeric id",
        "time": "date",
        "end": "date",
        "sport": "port or -1",
        "dport": "port or -1",
        "state": "upper",
        "dir": "lower",
        "flgs": "text",
    },
    common={
        "duration": "dur",
        "source_packets": "srcpkts",
        "destination_packets": ("dstpkts", lambda totpkts, srcpkts: totpkts - srcpkts),
        "source_bytes": "srcbytes",
        "destination_bytes": (
            "dstbytes",
            lambda totbytes, srcbytes: totbytes - srcbytes,
        ),
    },
    constants={"link_header": lambda: ETHERNET},
    other_events={"proto": "man"},  # the sensor's own status
    # Bot-IoT is published without a header.
    header=words("""
        pkSeqID stime flgs proto saddr sport daddr dport pkts bytes state ltime seq dur
        mean stddev smac dmac sum min max soui doui sco dco spkts dpkts sbytes dbytes
        rate srate drate attack category subcategory
    """),
    n_optional=3,
    row_start=r"\d+,\d{10}[.,]",
    attacks=("DDoS", "DoS", "Reconnaissance", "Theft"),
    # CTU-13's authors vouch only for the flows that their own hosts began.
    relabel={
        "flow=(From-)?Normal.*": "Normal",
        "flow=(From-)?Botnet.*": "Botnet",
        "flow=(To-(Normal|Botnet)|.*Background).*": "Background",
    },
)
