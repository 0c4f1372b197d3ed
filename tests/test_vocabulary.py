"""The readers and the estimators understand the same words."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sklearn_advnids import FlowPreprocessor, HostContext, RobustFlowClassifier
from sklearn_advnids._vocabulary import (
    MISSING,
    ROLE_NAMES,
    is_address,
    parse_address,
    role_of,
    to_seconds,
)


def test_attack_is_not_benign_beside_legitimate():
    y = np.repeat(["attack", "legitimate"], [300, 600])
    X = np.random.default_rng(0).normal(size=(900, 2)) + 9 * (y == "attack")[:, None]
    model = RobustFlowClassifier(random_state=0).fit(X, y)
    assert model.classes_[model.benign_index_] == "legitimate"


@pytest.mark.parametrize("mark", [*MISSING, "#N/A", " NULL "])
def test_a_missing_mark_leaves_a_column_numeric(mark):
    X = pd.DataFrame({"rate": ["1.5", "2", mark, "4"]})
    assert FlowPreprocessor().fit_transform(X)["rate"].tolist() == [1.5, 2, 2, 4]


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("response_port", "destination_port"),
        (" Destination Port", "destination_port"),
        ("remainder__id.resp_p", "destination_port"),
        ("L4_SRC_PORT", "source_port"),
        ("sport", "source_port"),
        ("origin_address", "source"),
        ("IPV6_DST_ADDR", "destination"),
        ("transport", None),
        ("source_ports_10s", None),
    ],
)
def test_roles(name, role):
    assert role_of(name) == role


def test_no_name_has_two_roles():
    assert all(role_of(n) == role for role in ROLE_NAMES for n in ROLE_NAMES[role])


@pytest.mark.parametrize(
    "cell",
    """192.0.2.1 192.000.002.001 192.0.2.1:80 192.0.2.0/24 2001:db8::a:b ::1 2001:DB8::A
    [2001:db8::1]:443 fe80::1%eth0 ::ffff:192.0.2.1 00:00:5e:00:53:01""".split(),  # noqa: SIM905
)
def test_addresses(cell):
    assert is_address(cell)


@pytest.mark.parametrize("cell", ["12:30:45", "1.5", "HTTP::URI_SQLI", "", 7, None])
def test_other_cells_are_no_addresses(cell):
    assert not is_address(cell)
    assert parse_address(cell) is None


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("n_blank", [0, 198])
@pytest.mark.parametrize("blank", [None, "-"])
def test_ipv6_under_an_unknown_name_is_not_saved(frame, n_blank, blank):
    peers = [f"2001:db8::a:{row % 2:x}" for row in range(200 - n_blank)]
    peers = [blank] * (n_blank // 2) + peers + [blank] * (n_blank // 2)
    model = FlowPreprocessor().fit(frame({"peer": peers, "size": np.arange(200)}))
    assert model.dropped_ == {"peer": "identifier"}
    assert b"2001:db8" not in pickle.dumps(model)


@pytest.mark.parametrize(
    "length",
    [60, "60", " 60.0", "1min", "00:01:00", timedelta(0, 60), np.timedelta64(1, "m")],
)
def test_every_spelling_of_a_minute(length):
    assert to_seconds(length, "gap") == 60
    context = HostContext(windows=length).fit([["a", "b", 0]])
    assert context.get_feature_names_out()[0].endswith("_60s")


@pytest.mark.parametrize("length", [0, "-1", "soon", "", "nan", np.inf, None, [1]])
def test_bad_durations_name_the_parameter(length):
    with pytest.raises(ValueError, match=r"gap=.* is not a positive number"):
        to_seconds(length, "gap")


def test_signed_durations():
    assert to_seconds("-2h", "offset", signed=True) == -7200
    assert to_seconds(0, "offset", signed=True) == 0
