"""Amazon's VPC flow logs, in the default format or in a custom one with its header."""

from sklearn_advnids.datasets._layout import RECORD, Sensor, words

_DEFAULT_FORMAT = words("""
    version account-id interface-id srcaddr dstaddr srcport dstport protocol packets
    bytes start end action log-status
""")

LAYOUT = Sensor(
    name="AWS VPC flow log",
    one_way=True,
    features=(*RECORD, "action"),
    helpers=("other_source", "other_destination", "observer"),
    columns={
        "time": "start",
        # The others may be the addresses of a gateway that the packets went through.
        "source": ("pkt-srcaddr", "srcaddr"),
        "destination": ("pkt-dstaddr", "dstaddr"),
        "other_source": "srcaddr",
        "other_destination": "dstaddr",
        "source_port": "srcport",
        "destination_port": "dstport",
        "protocol": "protocol",
        "source_packets": "packets",
        "source_bytes": "bytes",
        "observer": ("interface-id", "instance-id", "flow-direction"),
        "event": "log-status",
    },
    kinds={"action": "lower"},
    constants={"clock_error": lambda: 60},  # a start may be logged this much too late
    header=_DEFAULT_FORMAT,
    row_start=r"(\S+Z,)?2,\w+,eni-",
    other_events={"event": "nodata"},
    gaps={"event": "skipdata"},
)
