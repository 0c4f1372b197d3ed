"""nfstream's tables, which count whole frames or IP bytes, and don't say which."""

from typing import Any

import numpy as np

from sklearn_advnids.datasets._layout import ETHERNET, IP, TCP, UDP, Sensor, words

_WAYS = ("bidirectional", "src2dst", "dst2src")
_SUMMARIES = ("min", "mean", "stddev", "max")
_TEXT = words("""
    splt_direction splt_ps splt_piat_ms application_name application_category_name
    requested_server_name client_fingerprint server_fingerprint user_agent content_type
""")


def _link_header(
    protocol: Any,
    src2dst_bytes: Any,
    src2dst_packets: Any,
    dst2src_bytes: Any,
    dst2src_packets: Any,
    bidirectional_min_ps: Any = np.nan,
    ip_version: Any = 4,
) -> float:
    """Return 0 if some packet is too small to have had a link header counted."""
    with np.errstate(invalid="ignore", divide="ignore"):
        means = src2dst_bytes / src2dst_packets, dst2src_bytes / dst2src_packets
    # Without any sizes for a flow, a meter writes zero.
    least = np.where(bidirectional_min_ps > 0, bidirectional_min_ps, np.nan)
    headers = np.select([protocol == 6, protocol == 17], [TCP, UDP], np.nan)
    headers += np.where(ip_version == 6, 2 * IP, IP)
    spare = np.fmin.reduce(np.fmin(np.fmin(*means), least) - headers, initial=np.inf)
    if spare < 0:
        raise ValueError(
            "This nfstream table has packets smaller than their headers, so it counts "
            "neither frames nor IP bytes. Meter again with accounting_mode=1."
        )
    return ETHERNET if spare >= ETHERNET else 0


LAYOUT = Sensor(
    name="nfstream",
    features=(
        *words("expiration_id src_port dst_port protocol ip_version vlan_id tunnel_id"),
        *(f"{way}_{x}" for way in _WAYS for x in ("duration_ms", "packets", "bytes")),
        *(f"{way}_{summary}_ps" for way in _WAYS for summary in _SUMMARIES),
        *(f"{way}_{summary}_piat_ms" for way in _WAYS for summary in _SUMMARIES),
        *(
            f"{way}_{flag}_packets"
            for way in _WAYS
            for flag in words("syn cwr ece urg ack psh rst fin")
        ),
        *_TEXT,
        *words("application_is_guessed application_confidence"),
    ),
    columns={
        "id": "id",
        "time": "bidirectional_first_seen_ms",
        "end": "bidirectional_last_seen_ms",
    },
    kinds={
        "id": "numeric id",
        "time": "milliseconds",
        "end": "milliseconds",
        "protocol": "number",
        **dict.fromkeys(_TEXT, "lower"),
    },
    constants={"link_header": _link_header},
    common={
        "duration": lambda bidirectional_duration_ms: bidirectional_duration_ms / 1000,
        "source_packets": "src2dst_packets",
        "destination_packets": "dst2src_packets",
        "source_bytes": "src2dst_bytes",
        "destination_bytes": "dst2src_bytes",
    },
)
