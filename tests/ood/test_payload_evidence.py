"""Each kind of evidence on payloads equals a plainly written version."""

import re
from collections import Counter, defaultdict
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from sklearn_advnids.datasets import make_payloads
from sklearn_advnids.ood._clusters import UNIT, cluster, to_points
from sklearn_advnids.ood._evidence import Batch
from sklearn_advnids.ood._payload_evidence import PayloadProfile

WORDS = [b"GET /", b"Host: ", b"AAA", b"\x00\x01", b"\xc8\x99", b"x"]
payloads = st.lists(st.sampled_from(WORDS), max_size=8).map(b"".join)


def fitted(X, flows, min_flows, names):
    return PayloadProfile(Batch(X, None), flows, min_flows, X[:0], names)


def table(texts):
    return np.array([list(text.ljust(50, b"\0")) for text in texts], dtype=np.uint8)


def strings(text):
    """Return the five bytes that end at each place, and at the zero after the last."""
    padded = [None] * 4 + [*text, 0]
    return [tuple(padded[at : at + 5]) for at in range(len(text) + 1)]


def held_by_two_flows(items_by_row):
    flows = defaultdict(set)
    for row, items in enumerate(items_by_row):
        for item in items:
            flows[item].add(row // 2)
    return {item for item in flows if len(flows[item]) >= 2}


@given(st.lists(payloads, min_size=12, max_size=12))
def test_redaction_and_strings(texts):
    X, common = table(texts), held_by_two_flows(map(strings, texts[:8]))
    profile = fitted(X[:8], np.arange(8) // 2, 2, ["strings"])
    expected, shares = [], []
    for text in texts:
        kept = {
            end - back
            for end, string in enumerate(strings(text)[:-1])
            if end >= 1 and string in common
            for back in range(5)
        }
        runs = re.finditer(rb"[ -~\0-\x10\xff]{7,}", text)
        plain = {at for run in runs for at in range(*run.span())}
        fillers = [96 if at in plain else 128 for at in range(len(text))]
        expected.append(
            bytes(text[at] if at in kept else fillers[at] for at in range(len(text)))
        )
        shares.append(len(plain - kept) / (len(plain) + 100))
    np.testing.assert_array_equal(
        profile.read(Batch(X, None)).redacted, table(expected)
    )
    np.testing.assert_allclose(profile.measure(Batch(X, None))["strings"], shares)


@given(st.lists(payloads, min_size=12, max_size=12))
def test_template(texts):
    known = [*map(strings, texts[:8])]
    common = held_by_two_flows(known)
    seen, departed = Counter(), Counter()
    for string in chain(*known):
        seen[string[:4]] += 1
        departed[string[:4]] += string not in common
    costs = {
        context: round(4 * np.log((seen[context] + 2) / (departed[context] + 1))) / 4
        for context in {string[:4] for string in common}
    }
    expected = []
    for text in texts:
        steps = [(costs.get(s[:4], 0), s not in common) for s in strings(text)]
        paid = sum(cost for cost, departs in steps if departs)
        usual = sum(cost * np.exp(-cost) for cost, _ in steps)
        expected.append(max((paid - usual) / np.sqrt(usual + 2) + 3, 0))
    X = table(texts)
    profile = fitted(X[:8], np.arange(8) // 2, 2, ["template"])
    np.testing.assert_allclose(profile.measure(Batch(X, None))["template"], expected)


def test_header():
    def records(start, n_rows):
        body = np.random.default_rng(n_rows).integers(128, 256, (n_rows, 40))
        return table(start + bytes(row.tolist())[len(start) :] for row in body)

    profile = fitted(records(b"\x17\x03\x03\0", 30), np.arange(30), 5, ["header"])
    for start, n_lacking in {
        b"\x17\x03\x03\0": 0,
        b"\x18\x03\x03\0": 1,
        b"": 4,
    }.items():
        found = profile.measure(Batch(records(start, 9), None))["header"]
        np.testing.assert_allclose(found, n_lacking / (4 + 3))


def test_isolation_is_by_the_mean_square_distance_to_a_cluster_s_rows():
    X, flows = make_payloads(400, n_bytes=64, random_state=0).data, np.arange(300)
    profile = fitted(X[:300], flows, 5, ["isolation"])
    known, new = np.split(profile.read(Batch(X, None)).points, [300])
    clusters = cluster(known, flows, 5)
    shares = np.eye(clusters.max() + 1)[clusters] / np.bincount(clusters)
    distances = np.sqrt(cdist(new, known, "sqeuclidean") @ shares) / UNIT
    between = np.sqrt(shares.T @ cdist(known, known, "sqeuclidean") @ shares) / UNIT
    spacings, nearest = np.sort(between)[:, :3].mean(axis=1), distances.argsort()[:, :3]
    floor = spacings.mean() / 2
    expected = (np.sort(distances)[:, :3].mean(axis=1) + floor) / (
        spacings[nearest].mean(axis=1) + floor
    )
    found = profile.measure(Batch(X[300:], None))["isolation"]
    # Centres are rounded, which now and then changes the third nearest.
    assert np.mean(np.abs(found / expected - 1) < 0.02) > 0.95


@given(
    arrays(float, (40, 2), elements=st.sampled_from([0, 0.1, 0.5, 1])),
    st.integers(1, 8),
    st.integers(1, 5),
)
def test_every_cluster_has_enough_flows(values, flow_rows, min_flows):
    flows = np.arange(40) // flow_rows
    clusters = cluster(to_points([values]), flows, min_flows)
    for number in range(clusters.max() + 1):
        assert len(set(flows[clusters == number])) >= min_flows


@pytest.mark.parametrize("seed", range(3))
def test_clusters_keep_distant_groups_apart(seed):
    rng = np.random.default_rng(seed)
    group = rng.integers(8, size=200)
    points = to_points([np.eye(8)[group] + rng.normal(0, 0.02, (200, 8))])
    clusters = cluster(points, np.arange(200), 5)
    assert len(set(zip(clusters, group, strict=True))) == clusters.max() + 1 > 16
