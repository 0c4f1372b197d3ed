"""ToN-IoT's network tables: Zeek's conn log, renamed and joined to its other logs."""

from dataclasses import replace

from sklearn_advnids.datasets._layout import words
from sklearn_advnids.datasets._layouts._sensors._zeek import LAYOUT as ZEEK

_NUMBERS = words("""
    dns_qclass dns_qtype dns_rcode http_trans_depth http_request_body_len
    http_response_body_len http_status_code
""")
_FLAGS = words("""
    dns_aa dns_rd dns_ra dns_rejected ssl_resumed ssl_established weird_notice
""")
_TEXT = words("""
    dns_query ssl_version ssl_cipher ssl_subject ssl_issuer http_method http_uri
    http_referrer http_version http_user_agent http_orig_mime_types http_resp_mime_types
    weird_name weird_addl
""")
_KINDS = dict.fromkeys(_FLAGS, "flag") | dict.fromkeys(_TEXT, "text")
_COUNTS = {
    f"{ours}_{count}": f"{theirs}_{count}"
    for ours, theirs in (("orig", "src"), ("resp", "dst"))
    for count in ("bytes", "pkts", "ip_bytes")
}

LAYOUT = replace(
    ZEEK,
    name="ToN-IoT",
    features=(*ZEEK.features, *_NUMBERS, *_FLAGS, *_TEXT),
    columns={"time": "ts", "attack": "type"} | _COUNTS,
    kinds=_KINDS | dict(ZEEK.kinds),
    signs=("src_ip_bytes", "dst_ip_bytes"),
    never=("uid", "orig_pkts"),
    omits_unset=False,
    other_events={},
    row_keys=(),
    mend=dict,
)
