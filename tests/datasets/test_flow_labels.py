import numpy as np
import pandas as pd
import pytest

from sklearn_advnids.datasets import iter_flows, read_flows

NAN = np.nan


def table(**labels):
    features = dict.fromkeys(["dur", "sbytes", "dbytes", "smean", "dmean"], 1)
    return pd.DataFrame(features | labels)


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1],
        [0.0, 1.0],
        [False, True],
        ["no", "YES"],
        ["Benign", "Malicious"],
        ["normal", "anomaly"],
        ["Normal Traffic", "Attack"],
        ["not malicious", "malicious"],
    ],
    ids=str,
)
def test_plain_verdicts(labels):
    flows = read_flows(table(label=labels))
    assert (flows.target.tolist(), flows.target.dtype) == ([0, 1], np.int64)
    assert flows.attack is None


@pytest.mark.parametrize(
    "label",
    [None, "-", "N/A", "Unknown", "Background", "NeedManualLabel", "No Label", "-1"],
)
def test_unlabelled_rows_are_kept(label):
    flows = read_flows(table(label=["BENIGN", label, "DoS"]))
    np.testing.assert_equal(flows.target, [0, NAN, 1])
    assert flows.attack.tolist() == ["Normal", NAN, "DoS"]
    flows = read_flows(table(label=[label]))
    assert (len(flows.data), flows.target, flows.attack) == (1, None, None)


def test_only_a_blank_label_leaves_the_verdict_to_the_name():
    flows = read_flows(table(label=["No Label", "Background"], attack_cat="DoS"))
    np.testing.assert_equal(flows.target, [1, NAN])


@pytest.mark.parametrize(
    ("labels", "benign", "expected"),
    [
        (["ok", "DoS", "OK"], "Ok", [0, 1, 0]),
        (["ok", "DoS", "Normal", "fine"], ["ok", "fine"], [0, 1, 0, 0]),
        (["Background", "DoS"], "Background", [0, 1]),
        (["none", "DoS"], "none", [0, 1]),
        ([1, -1, 0], 1, [0, 1, 1]),
        ([0, 1, 2], 2, [1, 1, 0]),
        (["yes", "no"], "yes", [0, 1]),
        (["Worm X", "Worm Y"], [], [1, 1]),
    ],
)
def test_benign_label(labels, benign, expected):
    assert (
        read_flows(table(label=labels), benign_label=benign).target.tolist() == expected
    )


@pytest.mark.parametrize("labels", [["ok", "DoS"], ["good", "bad"], [1, 2]], ids=str)
@pytest.mark.parametrize("benign", [None, "misspelt"])
def test_no_benign_label_raises(labels, benign):
    with pytest.raises(ValueError, match=r"No label reads as benign.*benign_label"):
        read_flows(table(label=labels), benign_label=benign)


def test_known_attacks_alone_open():
    names = ["Worms", "Syn", "DoS attacks-Hulk", "Brute Force -Web", "mitm", "satan"]
    assert read_flows(table(attack_cat=names)).attack.tolist() == names


def test_chunks_see_a_benign_label_that_comes_later():
    labels = ["Background", "Worm X", "Unknown", "Normal"]
    chunks = list(iter_flows(table(label=labels), 1))
    assert chunks[0].target is None
    np.testing.assert_equal([chunk.target[0] for chunk in chunks[1:]], [1, NAN, 0])


def test_an_unlabelled_file_among_labelled_ones():
    labelled = table(attack_cat=[None, "DoS"])
    flows = read_flows([labelled, labelled.drop(columns="attack_cat")])
    np.testing.assert_equal(flows.target, [0, 1, NAN, NAN])


def test_ctu_13():
    names = ["From-Normal-V42-Jist", "From-Botnet-V42-UDP-DNS", "To-Botnet-V42"]
    labels = [f"flow={name}" for name in [*names, "To-Background-CVUT-Proxy"]]
    features = dict.fromkeys(["Dur", "sTos", "TotPkts", "TotBytes", "SrcBytes"], 1)
    flows = read_flows(pd.DataFrame(features | {"Label": labels}))
    assert flows.attack.tolist() == ["Normal", "Botnet", NAN, NAN]


@pytest.mark.parametrize("binary", [{}, {"label_binary": ["False", "Duplicate"]}])
def test_uwf(tables, binary):
    header, *rows = tables.samples["zeek"]
    log = pd.DataFrame(rows, columns=header)
    flows = read_flows(log.assign(label_tactic=["none", "Discovery"], **binary))
    assert flows.attack.tolist() == ["Normal", "Discovery"]
