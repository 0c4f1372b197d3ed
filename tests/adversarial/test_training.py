import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_advnids import (
    AdversarialTrainingClassifier,
    EvasionSearch,
    FeatureMeanPerturber,
    LDAFGSMPerturber,
    ThreatModel,
)
from sklearn_advnids.datasets import make_flows

THREAT = ThreatModel(free=[0], bounds={0: (-8, 8)})


def table(seed=0):
    """The first column tells the classes apart best, but the attacker sets it."""
    rng = np.random.default_rng(seed)
    y = np.resize([0, 1], 600)
    return rng.normal(size=(600, 2)) + np.outer(y, [6, 3]), y


class Recorder(DecisionTreeClassifier):
    def fit(self, X, y, sample_weight=None):
        self.seen_ = X, y, sample_weight
        return super().fit(X, y, sample_weight)


def test_trains_on_the_originals_and_a_copy_from_each_perturber():
    X, y = table()
    labels = np.where(y, np.resize(["DoS", "Worms", "Worms"], 600), "Normal")
    perturbers = [LDAFGSMPerturber(), FeatureMeanPerturber()]
    model = AdversarialTrainingClassifier(Recorder(), perturbers).fit(X, labels)
    X_seen, y_seen, weights = model.estimator_.seen_
    assert not hasattr(perturbers[0], "coef_")
    copies = [p.fit(X, y).perturb(X, y)[y == 1] for p in perturbers]
    assert_array_equal(X_seen, np.vstack([X, *copies]))
    assert_array_equal(y_seen, np.r_[labels, labels[y == 1], labels[y == 1]])
    assert model.n_copies_ == 600
    assert np.average(y_seen != "Normal", weights=weights) == pytest.approx(0.5)
    assert model.set_params(keep_balance=False).fit(X, y).estimator_.seen_[2] is None


@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (DecisionTreeClassifier(min_samples_leaf=10), "query"),
        (KNeighborsClassifier(), "query"),
        (make_pipeline(StandardScaler(), LogisticRegression()), "pgd"),
    ],
)
def test_rounds_raise_recall_under_a_fresh_attack(estimator, method):
    (X, y), (X_test, y_test) = table(), table(1)
    search = EvasionSearch(None, THREAT, 60, method=method)
    model = AdversarialTrainingClassifier(estimator, search, 6, random_state=0).fit(
        X, y
    )
    assert model.evasion_rates_[0] > 0.9
    attack = EvasionSearch(model, THREAT, 60, method=method, random_state=1)
    assert attack.search(X_test, y_test).evaded[y_test == 1].mean() < 0.4
    assert model.predict(X_test[y_test == 0]).mean() < 0.15


def test_rounds_stop_when_nothing_evades():
    X, y = table()
    X[:, 1] = y
    X[:, 0] = 0
    model = AdversarialTrainingClassifier(DecisionTreeClassifier(), threat_model=THREAT)
    assert model.fit(X, y).evasion_rates_.tolist() == [0]


def test_keeps_the_model_that_fewest_rows_evaded():
    class Forgetful(DecisionTreeClassifier):
        """Ignores the fixed column once it is given copies."""

        def fit(self, X, y):
            return super().fit(X * [1, len(X) == 600], y)

    X, y = table()
    X[:, 1] = y * (np.arange(600) < 400)  # certain for two thirds of the attacks
    X[:400, 0] = 0
    model = AdversarialTrainingClassifier(
        Forgetful(max_depth=2), n_rounds=1, threat_model=THREAT, random_state=0
    ).fit(X, y)
    assert model.evasion_rates_ == pytest.approx([1 / 3])
    assert model.n_copies_ == 0
    assert model.predict(X[1:400:2]).all()


def test_threat_model_reaches_the_perturbers():
    X, y = table()
    model = AdversarialTrainingClassifier(
        Recorder(), LDAFGSMPerturber(), threat_model=THREAT
    )
    assert THREAT.is_valid(X[y == 1], model.fit(X, y).estimator_.seen_[0][600:]).all()


def test_frames_as_they_are_and_a_fixed_seed():
    flows = make_flows(300, random_state=0)
    X = pl.from_pandas(flows.data).with_columns(pl.col("sjit").cast(pl.Int64))
    model = AdversarialTrainingClassifier(
        n_rounds=1, threat_model=ThreatModel.unsw_nb15(), random_state=0
    )
    first = model.fit(X, flows.target).predict_proba(X)
    assert model.n_copies_ > 0
    assert_array_equal(model.decision_function(X) > 0, model.predict(X))
    assert_array_equal(model.fit(X, flows.target).predict_proba(X), first)


def test_a_row_shares_its_weight_with_its_copies():
    X, y = table()
    model = AdversarialTrainingClassifier(
        Recorder(), threat_model=THREAT, random_state=0
    )
    X_seen, _, weights = model.fit(X, y).estimator_.seen_
    assert len(set(weights)) > 2
    origins = np.unique(X_seen[:, 1], return_inverse=True)[1]
    assert np.bincount(origins, weights) == pytest.approx(1)


def test_grid_search_tunes_the_perturber():
    model = AdversarialTrainingClassifier(LogisticRegression(), LDAFGSMPerturber())
    search = GridSearchCV(model, {"perturbers__epsilon": [0.1, 3]}, cv=2).fit(*table())
    assert search.best_params_ == {"perturbers__epsilon": 0.1}


def test_grid_search_tunes_the_search():
    X, y = table()
    tree = DecisionTreeClassifier(random_state=0)
    model = AdversarialTrainingClassifier(tree, EvasionSearch(), 1, threat_model=THREAT)
    search = GridSearchCV(
        model,
        {"perturbers__n_queries": [1, 30]},
        scoring=lambda model, X, y: model.n_copies_,
        cv=2,
    )
    assert search.fit(X, y).best_params_ == {"perturbers__n_queries": 30}
    assert model.perturbers.n_queries == 200


@pytest.mark.parametrize("perturbers", [[], [StandardScaler()]])
def test_bad_perturbers(perturbers):
    with pytest.raises(ValueError, match="perturb method"):
        AdversarialTrainingClassifier(perturbers=perturbers).fit(*table())
