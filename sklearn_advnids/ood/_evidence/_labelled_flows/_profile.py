"""The evidence of ``FlowAnomalyDetector``, joined to that of a classifier."""

from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_advnids._calibration import runs_of_rows
from sklearn_advnids._table._columns import column_names
from sklearn_advnids._table._rows import hash_rows
from sklearn_advnids.ood._evidence._base import Array, Indices, Profile, Rows
from sklearn_advnids.ood._evidence._flows._describe import SELDOM_SEEN
from sklearn_advnids.ood._evidence._flows._isolation import Isolation
from sklearn_advnids.ood._evidence._flows._profile import FlowProfile
from sklearn_advnids.ood._evidence._flows._rarity import Rarity
from sklearn_advnids.ood._evidence._flows._remoteness import Remoteness
from sklearn_advnids.ood._evidence._labelled_flows._ambiguity import Ambiguity
from sklearn_advnids.ood._evidence._labelled_flows._conflict import Conflict
from sklearn_advnids.ood._evidence._labelled_flows._mahalanobis import Mahalanobis
from sklearn_advnids.ood._pseudonyms import rename_rare_levels
from sklearn_advnids.preprocessing._flow_leaks import leaking_columns

_NAMES = {Remoteness: "distance", Isolation: "isolation", Rarity: "rarity"}
_N_RUNS = 25


class LabelledFlowProfile(Profile):
    """Compares a flow with known ones, by its columns and by their classes."""

    usual = ("isolation", "conflict", "ambiguity", "mahalanobis")
    offered = (*usual, "distance", "rarity")
    power = 3
    tail_power = 12  # so that a distant flow is flagged, despite isolation's low weight

    def fit(
        self,
        known: Rows,
        classes: Indices,
        n_copies: Indices,
        every_class: Indices,
        min_flows: int,
        rng: Any,
    ) -> Self:
        """Learn some shuffled rows, each of which stands for ``n_copies``.

        ``every_class`` is the class of each training row.
        """
        self.weights = dict.fromkeys(_NAMES.values(), 0.16)
        self.weights |= {"conflict": 1.3, "mahalanobis": 0.12}
        # UNSW-NB15's counts of recent flows differ between one period and the next.
        leaks, names = leaking_columns(known.X), column_names(known.X) or []
        self.dropped = [names[at] for at in leaks if leaks[at] == "engineered"]
        table = rename_rare_levels(self._table(known), min_flows, n_copies)
        self.flows = FlowProfile()
        self.flows.fit_score(table, runs_of_rows(len(classes), _N_RUNS), rng)
        # A hash of the row as given would confirm a guess at its address or rare text.
        self.hashes = np.sort(hash_rows(self.flows.encoder.read(table)))
        self.conflict = Conflict().fit(classes[self.flows.index.rows])
        self.ambiguity = Ambiguity().fit(every_class, len(known.model.classes_))
        hidden = known.hidden
        self.mahalanobis = None if hidden is None else Mahalanobis().fit(hidden)
        return self

    def _table(self, rows: Rows) -> Any:
        if not self.dropped:
            return rows.X
        return nw.from_native(rows.X).drop(self.dropped).to_native()

    def _read(self, rows: Rows) -> Array:
        return self.flows.encoder.read(self._table(rows))

    def measure(self, rows: Rows) -> dict[str, Array]:
        """Return every measure on offer, which is 0 for a copy of a known flow."""
        values = self._read(rows)
        flows = self.flows.locate(values)
        found = {
            "conflict": self.conflict.measure(rows.proba, flows.neighbors),
            "ambiguity": self.ambiguity.measure(rows.proba),
        } | {
            _NAMES[type(kind)]: kind.measure(flows).astype(np.float64)
            for kind in self.flows.evidence
            if type(kind) in _NAMES
        }
        if self.mahalanobis is not None and rows.hidden is not None:
            found["mahalanobis"] = self.mahalanobis.measure(rows.hidden)
        hashes = hash_rows(values)
        places = self.hashes.searchsorted(hashes)
        is_new = self.hashes.take(places, mode="clip") != hashes
        return {name: measure * is_new for name, measure in found.items()}

    def describe(self, rows: Rows) -> dict[str, list[str]]:
        """Name the classes in doubt, and the strangest cells."""
        names = rows.model.classes_
        neighbors = self.flows.locate(self._read(rows)).neighbors
        cells = self.flows.describe(self._table(rows), unseen=SELDOM_SEEN)
        return {
            "conflict": self.conflict.describe(rows.proba, neighbors, names),
            "ambiguity": self.ambiguity.describe(rows.proba, names),
            "mahalanobis": Mahalanobis().describe(len(neighbors)),
        } | dict.fromkeys(_NAMES.values(), cells)
