"""Compiled loops that find, count, cut and redact the strings of payloads.

A string is known by a 32-bit hash. A table is an array of such hashes whose length is
a power of two, with zero in its empty slots.
"""

from typing import Any

import numpy as np

from sklearn_advnids._estimator._jit import inline, kernel

STRING_BYTES = 5
# The fillers are near the mean of the bytes that they replace, as a network reads them.
RARE_TEXT, RARE_BINARY = FILLERS = 96, 128
_SLOTS_PER_STRING = 8  # so that most searches end at their first slot

# Byte values share 61 bins, which halves the time to search. Each filler has its own.
REDACTED_BINS = np.arange(256, dtype=np.uint8) % 61
REDACTED_BINS[list(FILLERS)] = 61, 62

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing
_START = 0xA5C3E1F79B  # stands for the bytes before the first
_RUN = 7  # random bytes look like text so many times in a row at 1 place in 300


def common_strings(payloads: Any, flows: Any, min_flows: int, n_bytes: int) -> Any:
    """Return a table of the hashes of the strings that ``min_flows`` flows hold.

    The zero after a payload's end counts as a byte of it.
    """
    keys = _strings_by_flow(payloads, find_lengths(payloads), flows, n_bytes)
    keys.sort()
    # Once for each flow that holds it. np.unique would take several times as long.
    hashes = keys[np.diff(keys, prepend=np.uint64(0)) > 0] >> np.uint64(32)
    later = hashes[min_flows - 1 :]
    common = np.unique(later[later == hashes[: len(later)]])
    table = np.zeros(2 ** (_SLOTS_PER_STRING * len(common)).bit_length(), np.uint32)
    _fill_table(table, common)
    return table


@inline
def _hash(recent: int, n_bytes: int) -> Any:
    """Hash the first ``n_bytes`` of the last string that is packed in ``recent``."""
    string = recent >> 8 * (STRING_BYTES - n_bytes) & (1 << 8 * n_bytes) - 1
    return max(np.uint64(string + 1) * _GOLDEN >> np.uint64(32), np.uint64(1))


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
def _strings_by_flow(payloads: Any, lengths: Any, flows: Any, n_bytes: int) -> Any:
    """Return the hash of each string's first ``n_bytes``, above its row's flow."""
    keys, n_keys = np.empty((lengths + 1).sum(), np.uint64), 0
    for row, payload in enumerate(payloads):
        recent, flow = _START, np.uint64(flows[row])
        for byte in payload[: lengths[row] + 1]:
            recent = recent << 8 | byte
            keys[n_keys] = _hash(recent, n_bytes) << np.uint64(32) | flow
            n_keys += 1
    return keys[:n_keys]


@kernel
def look_up(payloads: Any, lengths: Any, table: Any, n_bytes: int, found: Any) -> None:
    """Note one more than the slot of the string that ends at each byte, if it has one.

    ``found`` is zeroed, and may be narrower than the payloads or of booleans.
    """
    for row, slots in enumerate(found):
        recent = _START
        for place, byte in enumerate(payloads[row, : len(slots)][: lengths[row] + 1]):
            recent = recent << 8 | byte
            slot = _slot(table, _hash(recent, n_bytes))
            slots[place] = np.int32(slot + 1) * (table[slot] != 0)


@kernel
def redact(payloads: Any, lengths: Any, common: Any, least: int, redacted: Any) -> Any:
    """Fill the zeroed ``redacted``. Count each row's bytes of text, and the rare ones.

    ``common`` marks the ends of common strings, of which those that begin a payload
    need only be ``least`` bytes long.

    Text includes small numbers and 0xff, of which protocols are mostly made and
    ciphertext is not.
    """
    counts = np.zeros((2, len(payloads)), np.intp)
    # No step of these loops waits for the one before, so they vectorize.
    plain, ends_text, ends_common = np.zeros((3, payloads.shape[1] + _RUN), np.uint8)
    for row, payload in enumerate(payloads):
        length, out, marks = lengths[row], redacted[row], common[row]
        for place in range(length):
            byte = payload[place]
            is_plain = ((byte >= 32) & (byte < 127)) | (byte <= 16) | (byte == 255)
            plain[place + _RUN - 1] = is_plain
            ends_common[place] = marks[place] & (place >= least - 1)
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
def byte_frequencies(payloads: Any, lengths: Any, bins: Any) -> Any:
    """Return the square root of the share of each row's bytes that is in each bin."""
    counts = np.zeros((len(payloads), bins.max() + 1), dtype=np.int32)
    for row, payload in enumerate(payloads):
        for byte in payload[: lengths[row]]:
            counts[row, bins[byte]] += 1
    return np.sqrt(counts / np.maximum(lengths, 1).reshape(-1, 1))


@kernel
def find_keywords(payloads: Any, lengths: Any, keys: Any, sizes: Any) -> Any:
    """Return the flat place of each keyword, and of each line that may be one word.

    ``keys`` pack the keywords in lower case, each of at most seven bytes.
    """
    may_end_key = np.zeros(2**16, np.bool_)
    may_end_key[keys & 0xFFFF] = True
    found, width = [0][:0], payloads.shape[1]
    for row, payload in enumerate(payloads):
        recent, line, n_spaces = 0, 0, 0
        for place, byte in enumerate(payload[: lengths[row]]):
            recent = recent << 8 | byte | 32
            for k in range(len(keys) if may_end_key[recent & 0xFFFF] else 0):
                if recent & (1 << 8 * sizes[k]) - 1 == keys[k]:
                    found.append(row * width + place + 1 - sizes[k])
            n_spaces += byte <= 32
            if byte == 10 or place == width - 1:
                is_first = line == 0 and payload[place - 1] == 13
                if is_first or (n_spaces <= 2 and place - line >= 3):
                    found.append(row * width + line)
                line, n_spaces = place + 1, 0
    return np.array(found)
