"""Flows in the Elastic Common Schema, nested or with dotted keys.

Packetbeat, Zeek and firewalls count both ways. Filebeat's NetFlow input counts one.
"""

import numpy as np

from sklearn_advnids.datasets._layout import COUNTS, ETHERNET, RECORD, Sensor, words

_COUNT_FRAMES = ["flow", "network_traffic.flow", "suricata.eve"]

LAYOUT = Sensor(
    name="Elastic Common Schema",
    one_way=True,
    features=(*RECORD, "destination_packets", "destination_bytes", "duration"),
    helpers=words("other_time dataset final sampling_rate observer"),
    columns={
        "id": "flow/id",
        "time": ("event/start", "@timestamp"),
        "other_time": ("@timestamp", "event/start"),
        "end": "event/end",
        "duration": "event/duration",
        "source": "source/ip",
        "destination": "destination/ip",
        "protocol": ("network/transport", "network/iana_number"),
        **{name: name.replace("_", "/") for name in (*RECORD[1:3], *COUNTS)},
        "tcp_flags": "netflow/tcp_control_bits",
        "sampling_rate": "netflow/sampling_interval",
        "observer": "observer/name",
        "event": "event/kind",
        "dataset": ("event/dataset", "data_stream/dataset"),
        "final": "flow/final",
    },
    kinds={"time": "date", "end": "date", "dataset": "lower", "final": "flag"},
    common={
        "duration": lambda duration: duration / 1e9,
        "is_two_way": lambda destination_bytes: ~np.isnan(destination_bytes),
        "link_header": lambda dataset: ETHERNET * dataset.isin(_COUNT_FRAMES),
        "is_interim": lambda final: final == 0,
    },
    omits_unset=True,
    row_keys=("source_packets",),
    other_events={"event": "alert|signal"},
)
