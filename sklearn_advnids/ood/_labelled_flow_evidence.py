"""The evidence of ``FlowAnomalyDetector``, joined to that of a classifier."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.covariance import ledoit_wolf

from sklearn_advnids._calibration import Indices, runs_of_rows
from sklearn_advnids._table._columns import column_names
from sklearn_advnids._table._rows import hash_rows
from sklearn_advnids.ood._evidence import Array, Batch, Evidence, Profile, is_absent
from sklearn_advnids.ood._flow_encoder import SELDOM_SEEN
from sklearn_advnids.ood._flow_evidence import FlowProfile
from sklearn_advnids.ood._flow_index import LocatedFlows
from sklearn_advnids.ood._labelled import rename_rare_levels
from sklearn_advnids.preprocessing._flow_leaks import leaking_columns

_OF_COLUMNS = ("isolation", "distance", "rarity")
_N_RUNS = 25


@dataclass
class LabelledFlows:
    """Some flows, with what the classifier and the most similar known flows say."""

    batch: Batch
    table: Any  # the columns that the profile reads
    profile: FlowProfile
    located: LocatedFlows
    is_new: NDArray[np.bool_]  # whether it is no copy of a known flow

    @cached_property
    def sentences(self) -> list[str]:
        """The strangest cells of each flow, in words."""
        return self.profile.describe(self.table, unseen=SELDOM_SEEN)


class Unlabelled(Evidence, saved_as="labelled_flows.Unlabelled"):
    """One of the kinds of evidence of ``FlowAnomalyDetector``."""

    def __init__(self, name: str) -> None:
        self.name = name

    def measure(self, flows: LabelledFlows) -> Array:
        """Return that kind's measure."""
        [kind] = (kind for kind in flows.profile.evidence if kind.name == self.name)
        return kind.measure(flows.located).astype(np.float64)

    def describe(self, flows: LabelledFlows) -> list[str]:
        """Name the strangest cells."""
        return flows.sentences


class Conflict(Evidence, saved_as="labelled_flows.Conflict"):
    """The probability that a flow is not of a near known flow's class, on average.

    A novel attack often lies among known flows, where no distance finds it. But two
    models that never saw it have no reason to agree on it.
    """

    name = "conflict"

    def __init__(self, classes: Indices) -> None:
        """Keep each known flow's class, which is -1 if the classifier lacks it."""
        self.classes = classes
        self.least = 0.5  # up to here the classifier agrees with the neighbours

    def _doubts(self, flows: LabelledFlows) -> tuple[Indices, Array]:
        """Return each neighbour's class, and the probability of all the others."""
        classes = self.classes[flows.located.neighbors]
        proba = np.take_along_axis(flows.batch.proba, classes, axis=1)
        return classes, (1 - proba) * (classes >= 0)

    def measure(self, flows: LabelledFlows) -> Array:
        """Return the mean of that probability over each row's neighbours."""
        doubt = self._doubts(flows)[1].mean(axis=1)
        return doubt * (doubt > self.least)

    def describe(self, flows: LabelledFlows) -> list[str]:
        """Name the least likely of the neighbours' classes, and its probability."""
        classes, doubts = self._doubts(flows)
        codes = classes[np.arange(len(classes)), doubts.argmax(axis=1)]
        return [
            f"a similar known flow is {flows.batch.model.classes_[code]}, to which the "
            f"classifier gives {row[code]:.0%}"
            for row, code in zip(flows.batch.proba, codes, strict=True)
        ]


class Ambiguity(Evidence, saved_as="labelled_flows.Ambiguity"):
    """The probability of every class but the commonest and the likeliest other one.

    The commonest is usually benign traffic. Doubt between it and one attack is left
    out, since it is as frequent among known flows as among novel ones.
    """

    name = "ambiguity"

    def __init__(self, classes: Indices, n_classes: int) -> None:
        """Find the commonest class, unless there are too few to leave one out."""
        commonest = pd.Series(classes).value_counts(sort=False).idxmax()
        is_compared = (np.arange(n_classes) != commonest) | (n_classes < 3)
        self.compared = np.flatnonzero(is_compared)
        # Less counts as none. Where a classifier is nearly always sure, ranking its
        # tiny doubts would spend false alarms that other evidence puts to better use.
        self.least = 0.15

    def measure(self, flows: LabelledFlows) -> Array:
        """Return that probability."""
        rest = np.sort(flows.batch.proba[:, self.compared], axis=1)[:, :-1].sum(axis=1)
        return rest * (rest > self.least)

    def describe(self, flows: LabelledFlows) -> list[str]:
        """Name the two likeliest of the classes that are compared."""
        proba, names = flows.batch.proba, flows.batch.model.classes_
        pairs = self.compared[np.argsort(-proba[:, self.compared], axis=1)[:, :2]]
        return [
            "the classifier is torn between "
            + " and ".join(f"{names[code]} ({row[code]:.0%})" for code in pair)
            for row, pair in zip(proba, pairs, strict=True)
        ]


class Mahalanobis(Evidence, saved_as="labelled_flows.Mahalanobis"):
    """The distance from the mean of the first hidden layer, under its covariance.

    It finds a new combination of cells, each of which is ordinary by itself.
    """

    name, phrase = "mahalanobis", "the classifier has not seen such values together"

    def __init__(self, hidden: Array) -> None:
        """Learn the mean and the shrunk covariance."""
        self.mean = hidden.mean(axis=0)
        covariance = ledoit_wolf(hidden - self.mean, assume_centered=True)[0]
        self.precision = np.linalg.pinv(covariance, hermitian=True)

    def measure(self, flows: LabelledFlows) -> Array:
        """Return the distance."""
        offsets = flows.batch.hidden - self.mean
        return np.sqrt((offsets @ self.precision * offsets).sum(axis=1).clip(min=0))


class LabelledFlowProfile(Profile, saved_as="labelled_flows.LabelledFlowProfile"):
    """Compares a flow with known ones, by its columns and by their classes."""

    usual = ("isolation", "conflict", "ambiguity", "mahalanobis")
    offered = (*usual, "distance", "rarity")

    def __init__(
        self,
        known: Batch,
        classes: Indices,
        n_copies: Indices,
        every_class: Indices,
        min_flows: int,
        rng: np.random.Generator,
    ) -> None:
        """Learn some shuffled rows, each of which stands for ``n_copies``.

        ``every_class`` is the class of each training row.
        """
        self.weights = dict.fromkeys(_OF_COLUMNS, 0.16)
        self.weights |= {"conflict": 1.3, "mahalanobis": 0.12}
        # With so steep a tail, a distant flow is flagged despite its low weight.
        self.power, self.tail_power = 3, 12
        # UNSW-NB15's counts of recent flows differ between one period and the next.
        leaks, names = leaking_columns(known.X), column_names(known.X) or []
        self.dropped = [names[at] for at in leaks if leaks[at] == "engineered"]
        table = rename_rare_levels(self._table(known), min_flows, n_copies)
        self.flows = FlowProfile()
        self.flows.fit_score(table, runs_of_rows(len(classes), _N_RUNS), rng)
        # A hash of the row as given would confirm a guess at its address or rare text.
        self.hashes = np.sort(hash_rows(self.flows.encoder.read(table)))
        self.evidence = [Unlabelled(name) for name in _OF_COLUMNS]
        self.evidence.append(Conflict(classes[self.flows.index.rows]))
        self.evidence.append(Ambiguity(every_class, len(known.model.classes_)))
        if known.hidden is not None:
            self.evidence.append(Mahalanobis(known.hidden))

    def _table(self, batch: Batch) -> Any:
        if not self.dropped:
            return batch.X
        return nw.from_native(batch.X).drop(self.dropped).to_native()

    def read(self, batch: Batch) -> LabelledFlows:
        """Find the known flows that are most like each of these."""
        table = self._table(batch)
        values = self.flows.encoder.read(table)
        is_new = is_absent(hash_rows(values), self.hashes)
        located = self.flows.locate(values)
        return LabelledFlows(batch, table, self.flows, located, is_new)
