"""Addresses and times, in the forms that users hold them."""

import ipaddress
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sklearn_advnids import MIDASScorer
from sklearn_advnids.datasets import make_flows, read_flows
from sklearn_advnids.stream._keys import address_keys

RANDOM = np.random.default_rng(0)
EDGES = pd.DataFrame(
    {
        "src": RANDOM.integers(-3, 30, 300),
        "dst": RANDOM.integers(0, 5, 300),
        "ts": 1_700_000_000 + np.sort(RANDOM.integers(0, 400, 300)),
    }
)
DATES = pd.to_datetime(EDGES.ts, unit="s")
NAMES = {"source": "src", "destination": "dst", "time": "ts"}


def scores(X, size=300, **parameters):
    """Score in batches, with so few buckets that any change of key shows."""
    scorer = MIDASScorer("relational", n_buckets=8, **parameters)
    starts = range(0, len(X), size)
    return np.concatenate([scorer.score_stream(X[i : i + size]) for i in starts])


def same_address(first, second):
    scorer = MIDASScorer(n_buckets=2**12).fit([["x", "y", 1], [first, "y", 2]])
    return scorer.score_stream([[second, "y", 2]]).item() == 2  # a = s = t = 2


batch_sizes = pytest.mark.parametrize("size", [20, 300])


@batch_sizes
@pytest.mark.parametrize(
    "dtype",
    [
        *("int8", "float32", "float64", "object", "category", "Int64", "Float64"),
        *(str, "string[python]", "string[pyarrow]", "int64[pyarrow]"),
    ],
)
def test_pandas_dtypes_hash_alike(dtype, size):
    X = EDGES.astype({"src": dtype, "dst": dtype})
    assert_array_equal(scores(X, size), scores(EDGES.to_numpy()))


@batch_sizes
@pytest.mark.parametrize(
    "dtype", [pl.Int32, pl.Int128, pl.Float64, pl.String, pl.Categorical]
)
def test_polars_dtypes_hash_alike(dtype, size):
    addresses = pl.col("src", "dst").cast(pl.String).cast(dtype)
    X = pl.from_pandas(EDGES).with_columns(addresses)
    assert_array_equal(scores(X, size), scores(EDGES))


@batch_sizes
@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype({"src": "category"}),
        lambda X: X.assign(src=X.src.map(ipaddress.ip_address)),
        lambda X: X.to_numpy(),
        lambda X: X.to_numpy().astype("U"),
        lambda X: X.to_numpy().astype("S"),
        lambda X: X.to_numpy().tolist(),
        pl.from_pandas,
    ],
)
def test_address_text_hashes_alike_in_any_container(convert, size):
    X = EDGES.assign(
        src=[f"2001:db8::{host + 4:x}" for host in EDGES.src],
        dst=[f"10.0.0.{host}" for host in EDGES.dst],
    )
    assert_array_equal(scores(convert(X), size), scores(X))


def test_text_in_several_chunks():
    X = EDGES.astype({"src": "string[pyarrow]"})
    pieces = pd.concat([X[:100], X[100:100], X[100:]])
    assert_array_equal(scores(pieces), scores(EDGES))


def test_similar_addresses_do_not_collide():
    hosts = [f"10.0.{i >> 8}.{i & 255}" for i in range(2**16)]
    hosts += [f"2001:db8:0:{i:x}::1:2:3" for i in range(2**16)]
    hosts += [f"h{i:x}" for i in range(2**16)]
    assert len(np.unique(address_keys(np.array(hosts), "source"))) == len(hosts)


@given(st.lists(st.integers(0, 5), min_size=1), st.sampled_from([1, 2**58, 0.5]))
def test_rows_of_one_time_keep_their_order(times, scale):
    X = pd.DataFrame({"src": 1, "dst": 2, "ts": np.multiply(times, scale)})
    order = np.argsort(times, kind="stable")
    assert_array_equal(scores(X, tick=scale)[order], scores(X.iloc[order], tick=scale))


@given(st.integers(-(2**63) + 1, 2**128), st.sampled_from([1, 2**32, 2**64]))
def test_integers_of_any_size(number, step):
    assert same_address(number, str(number))
    assert not same_address(number, number + step)


@pytest.mark.parametrize("number", [2**63 - 1, 2**63, 2**64 - 1])
def test_unsigned_integers_equal_their_text(number):
    X = EDGES.assign(src=np.uint64(number) - EDGES.dst.to_numpy(np.uint64))
    assert_array_equal(scores(X), scores(X.astype({"src": str})))


@given(st.lists(st.text("-019.:aé", min_size=1), min_size=2, max_size=2, unique=True))
def test_different_spellings_are_different_addresses(texts):
    assert not same_address(*texts)


@batch_sizes
@pytest.mark.parametrize(
    "times",
    [
        EDGES.ts.astype(float),
        EDGES.ts.astype("uint32"),
        EDGES.ts.astype("Int64"),
        EDGES.ts.astype(str),
        EDGES.ts + 0.25,
        DATES.dt.as_unit("s"),
        DATES.dt.as_unit("ns"),
        DATES.astype("category"),
        DATES.astype("timestamp[us][pyarrow]"),
        DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"),
        DATES.astype(object),
        DATES.dt.strftime("%Y-%m-%dT%H:%M:%S+0200"),
        DATES - DATES[0],
    ],
    ids=lambda times: str(times.dtype),
)
def test_times_in_any_form(times, size):
    X = EDGES.assign(ts=times)
    assert_array_equal(scores(X, size), scores(EDGES))
    assert_array_equal(scores(X, size, tick="10s"), scores(EDGES, tick=10))


def test_polars_datetimes():
    X = pl.from_pandas(EDGES.assign(ts=DATES.dt.tz_localize("Europe/Paris")))
    assert_array_equal(scores(X), scores(EDGES))


@pytest.mark.parametrize("times", [EDGES.ts, DATES], ids=["seconds", "datetimes"])
@pytest.mark.parametrize(
    ("tick", "seconds"),
    [
        (60, 60),
        (np.int8(60), 60),
        (2.5, 2.5),
        ("1min", 60),
        ("500ms", 0.5),
        (timedelta(minutes=1), 60),
        (np.timedelta64(1, "m"), 60),
    ],
)
def test_ticks(times, tick, seconds):
    ticks = ((EDGES.ts - EDGES.ts[0]) // seconds).astype(int)
    assert_array_equal(
        scores(EDGES.assign(ts=times), tick=tick), scores(EDGES.assign(ts=ticks))
    )


@pytest.mark.parametrize("tick", ["soon", "0s", "-1min", "NaT", timedelta(0)])
def test_bad_ticks(tick):
    with pytest.raises(ValueError, match="tick="):
        scores(EDGES, tick=tick)


@pytest.mark.parametrize(
    ("factor", "unit"), [(10**3, "milli"), (10**6, "micro"), (10**9, "nano")]
)
def test_fine_epoch_times_warn_until_tick_is_in_their_unit(factor, unit):
    X = EDGES.assign(ts=EDGES.ts * factor)
    for tick in (None, "1s"):
        with pytest.warns(UserWarning, match=f"epoch {unit}seconds"):
            scores(X, tick=tick)
    assert_array_equal(scores(X, tick=factor), scores(EDGES))


@pytest.mark.parametrize("column", ["src", "ts"])
def test_float32_that_has_lost_digits_warns(column):
    X = EDGES.assign(**{column: EDGES.ts.astype("float32")})
    with pytest.warns(UserWarning, match="too large for float32"):
        scores(X)


def test_times_and_ticks_beyond_int64():
    assert scores([[1, 2, 2**70], [1, 3, 2**71]], tick=2**68)[1] > 0
    assert not scores(EDGES, tick=1e30).any()


def test_too_many_ticks():
    with pytest.raises(ValueError, match="too many ticks"):
        scores([[1, 2, 0.0], [1, 2, 1e300]])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    ("column", "values", "gap", "message"),
    [
        ("src", EDGES.src.astype(float), np.nan, "source column lacks"),
        ("src", EDGES.src.astype("Int64"), pd.NA, "source column lacks"),
        ("src", EDGES.src.astype(str), "", "source column lacks"),
        ("dst", EDGES.dst.astype(str), None, "destination column lacks"),
        ("dst", EDGES.dst.astype(str).astype("category"), None, "column lacks"),
        ("ts", EDGES.ts.astype(float), np.inf, "time column lacks"),
        ("ts", EDGES.ts.astype("Int64"), pd.NA, "time column lacks"),
        ("ts", DATES, pd.NaT, "time column lacks"),
        ("ts", DATES.astype(str), None, "time column lacks"),
    ],
)
def test_missing_values_name_their_row(column, values, gap, message, frame):
    X = EDGES.assign(**{column: values.mask(values.index == 7, gap)})
    scorer = MIDASScorer()
    with pytest.raises(ValueError, match=f"{message}.* 1 of 300 rows.* row 7"):
        scorer.fit(frame(X))
    assert not hasattr(scorer, "n_features_in_")


def test_a_time_column_of_other_text():
    with pytest.raises(ValueError, match="starts with 'tcp'"):
        scores(EDGES.assign(ts="tcp"))


def test_a_stream_keeps_its_kind_of_time():
    with pytest.raises(ValueError, match="began with numbers"):
        MIDASScorer().fit(EDGES).partial_fit(EDGES.assign(ts=DATES))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_named_columns_of_a_wide_frame(frame):
    X = frame(EDGES.assign(note=None, size=np.nan).iloc[:, ::-1])
    assert_array_equal(scores(X, **NAMES), scores(EDGES))
    with pytest.raises(ValueError, match="extra_keys asks for column 'port'"):
        scores(X, **NAMES, extra_keys=["port"])


@batch_sizes
def test_a_missing_extra_key_is_a_value(size):
    ports = pd.Series(RANDOM.choice([53, 80, np.nan], 300))
    parameters = {**NAMES, "extra_keys": ["port", "dst"]}
    expected = scores(EDGES.assign(port=ports), **parameters)
    as_text = EDGES.assign(port=ports.astype("Int64").astype("string"))
    assert_array_equal(scores(as_text, size, **parameters), expected)
    assert not np.array_equal(expected, scores(EDGES))


def test_an_empty_batch_is_nothing_to_a_stream():
    scorer = MIDASScorer()
    assert scorer.score_stream(EDGES[:0]).shape == scorer.score_stream([]).shape == (0,)
    with pytest.raises(ValueError, match="at least one cell"):
        scorer.fit(EDGES[:0])


def test_input_is_left_unchanged():
    X = EDGES.to_numpy()[::-1].copy()
    MIDASScorer(tick=7).fit_transform(X)
    assert_array_equal(X, EDGES.to_numpy()[::-1])


def test_synthetic_edges_work_as_they_come():
    assert MIDASScorer().fit_transform(make_flows(random_state=0).edges).max() > 0


@pytest.mark.parametrize(
    "name",
    [
        "unsw_raw_head3500.csv",
        "cicids2017_flows_sqli.csv",
        "zeek_conn_zat_tsv.log",
        "suricata_eve_slips_test6.json",
    ],
)
def test_real_edges_work_as_they_come(data_dir, name):
    edges = read_flows(data_dir / "flows" / name).edges
    assert MIDASScorer().fit_transform(edges).max() > 0


def test_columns_are_found_by_name():
    flows = make_flows(300, random_state=0)
    for X in flows.connections, flows.data.join(flows.edges), flows.edges.iloc[:, ::-1]:
        assert_array_equal(scores(X), scores(flows.edges.to_numpy()))


@pytest.mark.parametrize(
    "X",
    [
        make_flows(300, random_state=0).data,
        np.ones((300, 1500), np.uint8),
        EDGES.set_axis(["orig_p", "resp_p", "n"], axis=1),
        EDGES.set_axis(["source", "destination", "sbytes"], axis=1),
        EDGES[["src", "dst"]],
    ],
)
def test_other_tables_are_refused(X):
    with pytest.raises(ValueError, match="not a table of edges"):
        MIDASScorer().fit(X)
