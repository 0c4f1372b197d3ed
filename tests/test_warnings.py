import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sklearn_advnids import LDAFGSMPerturber


def test_a_warning_from_inside_a_pipeline_points_at_the_caller():
    model = make_pipeline(LDAFGSMPerturber(), GaussianNB())
    with pytest.warns(UserWarning, match="benign_label") as caught:
        model.fit([[0.0], [1.0], [4.0], [6.0]], ["a", "a", "b", "b"])
    assert [warning.filename for warning in caught] == [__file__]
