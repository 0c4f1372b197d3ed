"""The compiled search for places at which a credential may begin."""

from typing import Any

import numpy as np

from sklearn_advnids._estimator._jit import kernel


@kernel
def find_keywords(payloads: Any, keys: Any, sizes: Any) -> Any:
    """Return the row and place, in order, of each keyword and each line of one word.

    ``keys`` pack the keywords in lower case, each of at most seven bytes.
    """
    may_end_key = np.zeros(2**16, np.bool_)
    may_end_key[keys & 0xFFFF] = True
    found, width = [0][:0], payloads.shape[1]
    for row, payload in enumerate(payloads):
        length = np.int32(0)
        for place in range(width):  # with no branch, so that it vectorizes
            length = max(length, np.int32((place + 1) * (payload[place] != 0)))
        recent, line, n_spaces = 0, 0, 0
        for place, byte in enumerate(payload[:length]):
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
    return np.column_stack(np.divmod(np.sort(np.array(found)), width))
