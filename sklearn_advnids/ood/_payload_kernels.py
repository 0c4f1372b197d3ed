"""Compiled loops that find, count and redact the strings of payloads.

A string is known by a 32-bit hash. A table is an array of such hashes whose length is
a power of two, with zero in its empty slots.
"""

from typing import Any

import numpy as np

from sklearn_advnids._estimator._jit import inline, kernel

STRING_BYTES = 5
# The fillers are near the mean of the bytes that they replace, as a network reads them.
RARE_TEXT, RARE_BINARY = 96, 128
_SLOTS_PER_STRING = 8  # so that most searches end at their first slot

# Byte values share bins, which halves the time to search. Each filler has its own.
_N_BINS = 63
_BINS = np.arange(256, dtype=np.uint8) % (_N_BINS - 2)
_BINS[[RARE_TEXT, RARE_BINARY]] = _N_BINS - 2, _N_BINS - 1

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing
_START = 0xA5C3E1F79B  # stands for the bytes before the first
_RUN = 7  # random bytes look like text so many times in a row at 1 place in 300


def common_strings(
    payloads: Any, ends: Any, flows: Any, min_flows: int, n_bytes: int = STRING_BYTES
) -> Any:
    """Return a table of the hashes of the strings that ``min_flows`` flows hold."""
    keys = _strings_by_flow(payloads, ends, flows, n_bytes)
    keys.sort()
    hashes = _distinct(keys) >> np.uint64(32)  # once for each flow that holds it
    later = hashes[min_flows - 1 :]
    common = _distinct(later[later == hashes[: len(later)]])
    table = np.zeros(2 ** (_SLOTS_PER_STRING * len(common)).bit_length(), np.uint32)
    _fill_table(table, common)
    return table


def _distinct(ordered: Any) -> Any:
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def byte_frequencies(payloads: Any, lengths: Any, bins: Any = _BINS) -> Any:
    """Return the square root of the share of each row's bytes that is in each bin."""
    counts = np.zeros((len(payloads), bins.max() + 1), dtype=np.int32)
    _count_bytes(payloads, lengths, bins, counts)
    return np.sqrt(counts / np.maximum(lengths, 1)[:, None])


@inline
def _hash(recent: int, n_bytes: int) -> Any:
    """Hash the last ``n_bytes`` of the bytes that are packed in ``recent``."""
    string = np.uint64((recent & ((1 << 8 * n_bytes) - 1)) + 1)
    return max(string * _GOLDEN >> np.uint64(32), np.uint64(1))


@inline
def _slot(table: Any, key: Any) -> Any:
    """Return the slot that holds ``key``, or else the empty one where it belongs."""
    slot = key * np.uint64(len(table)) >> np.uint64(32)
    while table[slot] != key and table[slot]:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@kernel
def _fill_table(table: Any, keys: Any) -> None:
    """Put hashes into an empty table."""
    for key in keys:
        table[_slot(table, key)] = key


@kernel
def find_lengths(payloads: Any) -> Any:
    """Return each row's length without the zeros at its end."""
    lengths = np.empty(len(payloads), np.intp)
    for row, payload in enumerate(payloads):
        length = np.int32(0)
        for place in range(len(payload)):  # with no branch, so that it vectorizes
            length = max(length, np.int32((place + 1) * (payload[place] != 0)))
        lengths[row] = length
    return lengths


@kernel
def hash_payloads(payloads: Any, lengths: Any) -> Any:
    """Return a 64-bit hash of each payload, without reading its padding."""
    hashes = np.empty(len(payloads), np.uint64)
    for row, payload in enumerate(payloads):
        total = np.uint64(0)
        for place in range(lengths[row]):
            mixed = np.uint64(place << 8 | payload[place]) * _GOLDEN
            total += (mixed ^ mixed >> np.uint64(29)) * _GOLDEN
        hashes[row] = total
    return hashes


@kernel
def _strings_by_flow(payloads: Any, ends: Any, flows: Any, n_bytes: int) -> Any:
    """Return the hash of each string's first ``n_bytes``, above its row's flow."""
    keys, n_keys = np.empty(ends.sum(), np.uint64), 0
    for row, payload in enumerate(payloads):
        recent = _START
        for byte in payload[: ends[row]]:
            recent = recent << 8 | byte
            keys[n_keys] = _hash(
                recent >> 8 * (STRING_BYTES - n_bytes), n_bytes
            ) << np.uint64(32) | np.uint64(flows[row])
            n_keys += 1
    return keys


@kernel
def mark_common(payloads: Any, ends: Any, table: Any, is_common: Any) -> None:
    """Mark the bytes that end a string which is in ``table``."""
    for row, payload in enumerate(payloads):
        recent, marks = _START, is_common[row]
        for place, byte in enumerate(payload[: ends[row]]):
            recent = recent << 8 | byte
            marks[place] = table[_slot(table, _hash(recent, STRING_BYTES))] != 0


@kernel
def redact(payloads: Any, lengths: Any, is_common: Any, redacted: Any) -> Any:
    """Fill the zeroed ``redacted``. Count each row's bytes of text, and the rare ones.

    Text includes small numbers and 0xff, of which protocols are mostly made and
    ciphertext is not.
    """
    counts = np.zeros((2, len(payloads)), np.intp)
    # No step of these loops waits for the one before, so they vectorize.
    plain, ends_text, ends_common = np.zeros((3, payloads.shape[1] + _RUN), np.uint8)
    for row, payload in enumerate(payloads):
        length, out, marks = lengths[row], redacted[row], is_common[row]
        for place in range(length):
            byte = payload[place]
            is_plain = ((byte >= 32) & (byte < 127)) | (byte <= 16) | (byte == 255)
            plain[place + _RUN - 1] = is_plain
            ends_common[place] = marks[place] & (place >= STRING_BYTES - 1)
        for place in range(length):
            is_run = plain[place]
            for ahead in range(1, _RUN):
                is_run &= plain[place + ahead]
            ends_text[place] = is_run
        ends_text[length : length + _RUN] = 0
        ends_common[length : length + _RUN] = 0
        n_text = n_rare = np.int32(0)
        for place in range(length):
            is_text, is_kept = ends_text[place], ends_common[place]
            for ahead in range(1, _RUN):
                is_text |= ends_text[place + ahead]
            for ahead in range(1, STRING_BYTES):
                is_kept |= ends_common[place + ahead]
            filler = RARE_TEXT if is_text else RARE_BINARY
            out[place] = payload[place] if is_kept else filler
            n_text = np.int32(n_text + is_text)
            n_rare = np.int32(n_rare + (is_text & (is_kept ^ 1)))
        counts[0, row], counts[1, row] = n_text, n_rare
    return counts


@kernel
def _count_bytes(payloads: Any, lengths: Any, bins: Any, counts: Any) -> None:
    """Add up how many of each row's bytes fall into each bin."""
    for row, payload in enumerate(payloads):
        for byte in payload[: lengths[row]]:
            counts[row, bins[byte]] += 1


@kernel
def find_contexts(payloads: Any, ends: Any, table: Any, slots: Any) -> None:
    """Note for each byte the slot of the bytes before it, or leave the -1 there."""
    for row, payload in enumerate(payloads):
        recent, found = _START, slots[row]
        for place in range(ends[row]):
            slot = _slot(table, _hash(recent, STRING_BYTES - 1))
            found[place] = np.int32(slot) if table[slot] else np.int32(-1)
            recent = recent << 8 | payload[place]


@kernel
def sum_costs(slots: Any, departs: Any, steps: Any, expected: Any) -> Any:
    """Return the steps that each row's departures cost, and the sum of ``expected``."""
    sums = np.empty((2, len(slots)))
    for row in range(len(slots)):
        paid, usual = 0, 0.0
        for place, slot in enumerate(slots[row]):
            if slot >= 0:
                paid += steps[slot] * departs[row, place]
                usual += expected[steps[slot]]
        sums[0, row], sums[1, row] = paid, usual
    return sums
