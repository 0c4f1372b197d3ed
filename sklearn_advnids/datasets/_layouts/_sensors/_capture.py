"""Flows that ``read_flows`` gave, from a capture or as common features, saved again."""

from sklearn_advnids.datasets._layout import COMMON, Sensor, words

_DETAILS = words("""
    payload_bytes resent_bytes packet_size_min packet_size_max packet_size_mean
    packet_size_std gap_min gap_max gap_mean gap_std fin_packets syn_packets rst_packets
    psh_packets ack_packets urg_packets first_ttl first_window
""")
_OF_EACH_SIDE = [f"{end}_{x}" for end in ("source", "destination") for x in _DETAILS]

LAYOUT = Sensor(
    name="sklearn_advnids",
    features=(*COMMON, *_OF_EACH_SIDE),
    helpers=("source_port",),
    columns={"id": "id", "label": ("label", "target")},
    signs=("source_packets", "destination_packets", "destination_bytes"),
    never=("network.transport", "network.iana_number"),
)
