"""Payload-Byte's tables of packets, with a column for each byte of the payload."""

import re
from collections.abc import Sequence

from sklearn_advnids._vocabulary import plain_name
from sklearn_advnids.datasets._layout import Sensor, words

BYTE_COLUMN = "payload_byte_"


class _PayloadByte(Sensor):
    def kind(self, name: str) -> str:
        return "byte" if name.startswith(BYTE_COLUMN) else super().kind(name)

    def match(self, header: Sequence[str]) -> dict[str, int]:
        positions: dict[int, int] = {}
        for position, key in enumerate(header):
            if number := re.fullmatch(r"payloadbyte(\d{1,6})", plain_name(key)):
                positions.setdefault(int(number[1]), position)
        found = {f"{BYTE_COLUMN}{n}": positions[n] for n in sorted(positions)}
        return found | super().match(header)

    def score(self, header: Sequence[str]) -> tuple[bool, bool, int] | None:
        has_bytes = "payloadbyte1" in map(plain_name, header)
        return (True, True, len(header)) if has_bytes else None


LAYOUT = _PayloadByte(
    name="Payload-Byte",
    features=words("ttl total_len protocol t_delta"),
    columns={"attack": "attack_cat"},
    kinds={"ttl": "count", "total_len": "count", "label": "text", "attack": "text"},
)
