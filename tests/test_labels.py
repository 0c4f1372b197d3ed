import numpy as np
import pytest

from sklearn_advnids._estimator._labels import benign_index, encode_labels


@pytest.mark.parametrize(
    ("classes", "benign_label", "expected"),
    [
        ([-1, 0, 1], None, 1),
        ([False, True], None, 0),
        (["Analysis", "Normal", "Worms"], None, 1),
        (["Attack", "BENIGN"], None, 1),
        (["attack", "legitimate"], None, 1),
        (["DoS", "No attack"], None, 1),
        (["yes", "no"], None, 1),
        (["1", "0"], None, 1),
        (["bad", "ok"], "ok", 1),
        ([0, 1], 1, 1),
    ],
)
def test_benign_index(classes, benign_label, expected):
    assert benign_index(classes, benign_label) == expected


@pytest.mark.parametrize("classes", [["a", "b"], [1, 2], ["benign", "normal"]])
def test_unclear_benign_label_warns(classes):
    with pytest.warns(UserWarning, match="benign_label"):
        assert benign_index(classes) == 0


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (["dos", "ok", "ok"], "ok"),
        ([1, 2, 2], 2),
        (["attack", "attack", "ok"], "ok"),
        (["benign", "dos", "dos", "dos", "normal", "normal"], "normal"),
        (["a", "a", "f"], "a"),
    ],
)
def test_the_commonest_label_is_taken_where_none_is_clearly_benign(y, expected):
    classes = np.unique(y)
    with pytest.warns(UserWarning, match=f"so {expected!r} is taken"):
        assert classes[benign_index(classes, y=y)] == expected


def test_absent_benign_label_raises():
    with pytest.raises(ValueError, match="benign_label='ok' is not among"):
        benign_index(["a", "b"], "ok")


def test_a_rare_zero_among_many_classes_needs_benign_label():
    y = np.repeat([0, 1, 2, 3], [5, 30, 100, 20])
    with pytest.raises(ValueError, match=r"Pass benign_label.*commonest label is 2"):
        benign_index([0, 1, 2, 3], y=y)
    assert benign_index([0, 1, 2, 3], 0, y) == 0
    assert benign_index([0, 1, 2, 3], y=(y + 2) % 4) == 0
    assert benign_index([0, 1], y=y > 0) == 0


def test_unlabelled_rows_get_an_error_that_says_how_to_leave_them_out():
    with pytest.raises(ValueError, match=r"1 of 3 rows.*pandas.notna\(y\)"):
        encode_labels(np.array([0, np.nan, 1]))


def test_one_class_raises():
    with pytest.raises(ValueError, match="only one class, 'dos'"):
        encode_labels(np.array(["dos", "dos"]))


@pytest.mark.parametrize(
    "y", [[3, 1, 3, 2], ["b", "a", "b"], [True, False], [2.0, 1.0]]
)
def test_encoding_equals_numpys(y):
    classes, codes = encode_labels(np.array(y))
    expected_classes, expected_codes = np.unique(y, return_inverse=True)
    np.testing.assert_array_equal(classes, expected_classes, strict=True)
    np.testing.assert_array_equal(codes, expected_codes)


@pytest.mark.parametrize(
    ("y", "message"),
    [(["a", None], "missing label"), (["a", 0], "mixes text"), ([0.5, 1], "Unknown")],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        encode_labels(np.array(y, dtype=object))
