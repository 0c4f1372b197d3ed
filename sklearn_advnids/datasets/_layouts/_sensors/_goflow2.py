"""goflow2's JSON, of NetFlow, IPFIX and sFlow. Its counts are of the samples alone."""

from sklearn_advnids.datasets._layout import ETHERNET, RECORD, Sensor

LAYOUT = Sensor(
    name="goflow2",
    one_way=True,
    features=RECORD,
    helpers=("type", "sampling_rate", "icmp_type", "observer", "other_time"),
    columns={
        "time": ("time_flow_start_ns", "TimeFlowStartMs", "TimeFlowStart"),
        "other_time": ("time_received_ns", "TimeReceived"),
        "end": ("time_flow_end_ns", "TimeFlowEndMs", "TimeFlowEnd"),
        "source": "src_addr",
        "destination": "dst_addr",
        "source_port": "src_port",
        "destination_port": "dst_port",
        "protocol": "proto",
        "source_packets": "packets",
        "source_bytes": "bytes",
        "observer": "sampler_address",
    },
    kinds={"type": "lower"},
    common={"link_header": lambda type: ETHERNET * (type == "sflow_5")},
    leave_out={"not IP": lambda source: source.isna()},
)
