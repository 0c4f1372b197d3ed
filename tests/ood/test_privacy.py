"""A saved detector tells nothing of a secret that only a few flows hold."""

import pickle
from base64 import b64encode
from itertools import cycle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sklearn_advnids import (
    FlowPreprocessor,
    MannWhitneyOODDetector,
    NeuralClassifier,
    NovelAttackDetector,
)
from sklearn_advnids.datasets import make_payloads

N_ROWS = 1200
ROWS = np.arange(N_ROWS)
REDACTED = ["distance", "isolation", "broad_isolation", "header", "template", "strings"]
SCATTERED = ROWS[5::20]
# The rows that hold the secret, and the groups that fit is given.
PLANTINGS = {
    "one packet": ([7], None),
    "four packets": ([7, 300, 600, 900], None),
    "a long flow, without groups": (ROWS[400:500], None),
    "a flow among others, without groups": (ROWS[400:560:4], None),
    "a shuffled flow": (SCATTERED, np.where(np.isin(ROWS, SCATTERED), -1, ROWS)),
    "four long flows": (ROWS[:600], np.where(ROWS < 600, ROWS % 4, ROWS)),
}


@pytest.fixture(scope="module")
def packets():
    return make_payloads(N_ROWS, n_bytes=96, random_state=0)


@pytest.fixture(scope="module")
def network():
    other = make_payloads(300, n_bytes=96, random_state=1)
    net = NeuralClassifier(hidden_size=16, max_epochs=5, random_state=0)
    return FrozenEstimator(net.fit(other.data, other.target))


def planted(packets, rows, secret, is_copy=False):
    X = packets.data.copy()
    for row in rows:
        login = b"NOTE %s\r\nid %d" % (secret, 0 if is_copy else row)
        X[row] = list(login.ljust(X.shape[1], b"\0"))
    return X


@pytest.mark.parametrize("is_copy", [False, True])
@pytest.mark.parametrize("planting", PLANTINGS)
@pytest.mark.parametrize(
    ("evidence", "other"), [(REDACTED, b"4711-Zqx"), ("auto", b"!2retnuh")]
)
def test_the_saved_bytes_do_not_depend_on_the_secret(
    packets, network, planting, is_copy, evidence, other
):
    """Only "alphabet" reads rare bytes, and it cannot tell their order."""
    rows, groups = PLANTINGS[planting]
    detector = NovelAttackDetector(network, evidence=evidence, random_state=0)
    tables = [planted(packets, rows, text, is_copy) for text in (b"hunter2!", other)]
    saved = {pickle.dumps(detector.fit(X, packets.target, groups)) for X in tables}
    assert len(saved) == 1


@pytest.mark.parametrize("planting", PLANTINGS)
def test_the_alphabet_keeps_no_byte_that_only_the_secret_has(planting):
    rows, groups = PLANTINGS[planting]
    digits = np.random.default_rng(0).integers(48, 58, (N_ROWS, 40), dtype=np.uint8)
    digits[:, 20] = ord(" ")  # a single word would be masked as a credential
    digits[rows, :8] = list(b"hunter!?")
    detector = NovelAttackDetector(GaussianNB(), evidence=["alphabet"], random_state=0)
    (alphabet,) = detector.fit(digits, ROWS % 2, groups).profile_.evidence
    frequencies = alphabet.centers.centers[:, :-6]
    assert np.count_nonzero(frequencies.any(axis=0)) == 11


def test_what_many_flows_hold_is_kept(packets, network):
    tables = [planted(packets, SCATTERED, text) for text in (b"hunter2!", b"4711-Zqx")]
    detector = NovelAttackDetector(network, random_state=0)
    detector.fit(tables[0], packets.target)
    kept, other = (detector.score_samples(X[SCATTERED]).mean() for X in tables)
    assert kept > 3 * other


def test_scaled_payloads_are_kept_only_as_medians(packets):
    X = planted(packets, ROWS[400:440], bytes(range(200, 208)))
    detector = NovelAttackDetector(GaussianNB(), random_state=0)
    known = detector.fit(X / 255, packets.target).profile_.flows.known_values
    assert len(known) > 20
    assert (np.frexp(detector.known_evidence_)[0] * 128 % 1 == 0).all()
    assert (np.rint(known[:, 5:13] * 255) == range(200, 208)).sum(axis=1).max() < 3


def test_too_few_flows_to_keep_anything(packets):
    detector = NovelAttackDetector(GaussianNB(), random_state=0)
    with pytest.raises(ValueError, match="from only 3 flows"):
        detector.fit(packets.data, packets.target, ROWS % 4)
    detector.set_params(min_flows=1, alpha=0.1)
    assert detector.fit(packets.data, packets.target, ROWS % 4).payloads_


def test_the_u_test_keeps_no_row_s_own_numbers(packets, network):
    detector = MannWhitneyOODDetector(network, random_state=0)
    detector.fit(packets.data, packets.target)

    def share_in_pool(X):
        gaps = np.abs(network.certainty(X)[:, None] - detector.pool_)
        return np.mean(gaps.min(axis=1) < 1e-8)

    strangers = make_payloads(N_ROWS, n_bytes=96, random_state=2).data
    assert share_in_pool(packets.data) < share_in_pool(strangers) + 0.03
    scores = detector.score_samples(packets.data[detector.calibration_indices_])
    assert np.isin(scores[scores > 0], detector.calibration_scores_).mean() < 0.1


def logins(secret, n_flows):
    rng = np.random.default_rng(0)
    user = rng.choice(["alice", "bob"], 400).astype(object)
    y = (user == "bob").astype(int)
    user[:n_flows], y[:n_flows] = secret, 2  # as telling a level as there can be
    return pd.DataFrame({"user": user, "bytes": rng.lognormal(y)}), y


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, np.asarray])
def test_a_saved_flow_model_does_not_depend_on_rare_text(container):
    profiles = set()
    for secret in ("aardvark7", "zebra2024!"):
        X, y = logins(secret, 4)
        detector = NovelAttackDetector(random_state=0).fit(container(X), y)
        assert secret.encode() not in pickle.dumps(detector)
        profiles.add(pickle.dumps((detector.profile_, detector.estimator_[0])))
    assert len(profiles) == 1


def test_text_of_many_flows_is_kept_and_rare_text_is_still_described():
    X, y = logins("hunter2", 4)
    assert b"hunter2" not in pickle.dumps(MannWhitneyOODDetector().fit(X, y))
    own = make_pipeline(FlowPreprocessor(), GaussianNB())
    detector = NovelAttackDetector(own, evidence=["rarity"], random_state=0).fit(X, y)
    assert b"hunter2" not in pickle.dumps(detector)
    assert b"alice" in pickle.dumps(detector)
    assert "user hunter2, seldom if ever seen" in detector.describe(X[:1])[0]


# Made-up credentials. <S> is one as it is, and <B> one in base64.
CREDENTIALS = [
    b"GET / HTTP/1.1\r\nAuthorization: Basic <B>\r\nX-Id: <N>\r\n\r\n",
    b"GET / HTTP/1.1\r\nAuthorization: Bearer <S>\r\n\r\n",
    b"GET /<N> HTTP/1.1\r\nCookie: theme=dark; id=<S>\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nSet-Cookie: id=<S>\r\n\r\n",
    b"POST /in HTTP/1.1\r\n\r\nname=al&password=<S>&n=<N>",
    b'POST /in HTTP/1.1\r\n\r\n{"n": <N>, "password": "<S>"}',
    b"PASS <S>\r\n",
    b"APOP al <S>\r\n",
    b'a<N> LOGIN al "<S>"\r\n',
    b"AUTH PLAIN <B>\r\n",
    b"<B>\r\n",
]


def with_credentials(X, secret):
    """Put each kind of login in 30 rows, which are spread over the whole table."""
    X = X.copy()
    for row, login in zip(ROWS[:990:3], cycle(CREDENTIALS)):
        login = login.replace(b"<S>", secret).replace(b"<B>", b64encode(secret))
        X[row] = list(login.replace(b"<N>", b"%d" % row).ljust(X.shape[1], b"\0"))
    return X


@pytest.mark.parametrize(
    ("groups", "form"),
    [(None, np.asarray), (ROWS // 2, pd.DataFrame), (None, lambda X: X / 255)],
)
def test_credentials_are_not_learnt_however_many_flows_hold_them(packets, groups, form):
    """Nor by the classifier, so the whole file is the same for any password."""
    right, wrong = (
        form(with_credentials(packets.data, secret))
        for secret in (b"hunter2-hunter2", b"Zqx!4711")
    )
    net = NeuralClassifier(hidden_size=16, max_epochs=2)
    detector = NovelAttackDetector(net, random_state=0)
    saved = {
        pickle.dumps(detector.fit(X, packets.target, groups)) for X in (wrong, right)
    }
    assert len(saved) == 1
    for method in (detector.score_samples, detector.classify, detector.describe):
        np.testing.assert_array_equal(method(right[:33]), method(wrong[:33]))


def test_ciphertext_is_novel_where_all_known_ciphertext_has_a_header():
    rng = np.random.default_rng(0)
    noise = rng.integers(1, 256, (500, 96), dtype=np.uint8)
    noise *= np.arange(96) < rng.integers(40, 96, (500, 1))
    records, bare = noise[:400].copy(), noise[400:]
    records[:, :4] = list(b"\x17\x03\x03\0")
    text = [list((b"GET /%d HTTP/1.1" % n).ljust(96, b"\0")) for n in range(400)]
    X, y = np.vstack([text, records]), np.repeat(["HTTP", "TLS"], 400)
    detector = NovelAttackDetector(GaussianNB(), random_state=0).fit(X, y)
    assert np.mean(detector.predict(bare) == -1) > 0.8
