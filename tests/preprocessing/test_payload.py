from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_advnids import PayloadVectorizer


def plain_features(payload, width, n_header, sizes, n_buckets):
    """Return the features that are not zero, by name."""
    payload = payload.rstrip(b"\0")
    found = {"length": np.log(1 + len(payload)) / np.log(1 + width)}
    for position, byte in enumerate(payload):
        found[f"byte{position}"] = byte / 255
        if position < n_header:
            high, low = f"{byte:02x}"
            found[f"header{position}_{high}x"] = found[f"header{position}_x{low}"] = 1
    for size in sizes:
        grams = [payload[i : i + size] for i in range(len(payload) - size + 1)]
        hashes = [int.from_bytes(g) * 0x9E3779B97F4A7C15 % 2**64 >> 32 for g in grams]
        keys = (
            map(bytes.hex, grams)
            if size == 1
            else (h * n_buckets >> 32 for h in hashes)
        )
        for key, count in Counter(keys).items():
            found[f"{size}gram_{key}"] = np.sqrt(count / len(grams))
    return {name: value for name, value in found.items() if value}


@given(
    st.binary(max_size=20),
    st.integers(0, 25),
    st.lists(st.integers(1, 8), unique=True, max_size=3),
    st.integers(1, 40),
)
def test_equals_a_plain_version(payload, n_header, sizes, n_buckets):
    vectorizer = PayloadVectorizer(
        n_header_bytes=n_header, ngram_sizes=sizes, n_buckets=n_buckets
    ).set_output(transform="pandas")
    row = vectorizer.fit_transform([list(payload.ljust(20, b"\0"))]).iloc[0]
    expected = plain_features(payload, 20, n_header, sizes, n_buckets)
    assert row[row != 0].to_dict() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("value", "message"),
    [(256, "from 0 to 255"), (-1, "Negative"), (0.5, "unscaled"), (np.nan, "NaN")],
)
def test_refuses_what_is_not_a_byte(value, message):
    with pytest.raises(ValueError, match=message):
        PayloadVectorizer().fit([[1, 2]]).transform([[1, value]])


@pytest.mark.parametrize("sizes", [(0,), (9,), (2, 2), ("2",)])
def test_bad_ngram_sizes(sizes):
    with pytest.raises(ValueError, match="ngram_sizes"):
        PayloadVectorizer(ngram_sizes=sizes).fit([[1, 2]])
