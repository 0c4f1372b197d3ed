"""The evidence of detectors that were saved in format 1. No new model holds it."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.preprocessing import normalize

from sklearn_advnids._calibration import Indices
from sklearn_advnids._estimator._wrappers import last_step
from sklearn_advnids._table._cells import dense
from sklearn_advnids.ood._clusters import find_neighbors, isolation, to_points
from sklearn_advnids.ood._evidence import Array, Batch, Points, Profile


class Format1Profile(Profile, saved_as="format1.Format1Profile"):
    """Compares rows with the training rows themselves, which it holds."""

    encoder: Any
    points: Points  # the training rows
    n_learned: int  # how many of their last columns are the hidden layer
    halves: Any  # the half_squares of the points, and of those columns
    spacings: Any  # each row's distance from its neighbours, likewise
    heads: Any  # the first bytes of the rows, if they are payloads
    strings: Any  # the sorted 4-grams of each class, and their counts

    def measure(self, rows: Batch) -> dict[str, Array]:
        """Return the measures as format 1 took them."""
        classifier, inputs = last_step(rows.model, rows.X)
        if self.heads is None:
            table = dense(inputs) if hasattr(inputs, "toarray") else inputs
            columns = self.encoder.transform(table)
            views = [np.asarray(columns) / np.sqrt(columns.shape[1])]
        else:
            views = [np.asarray(self.encoder.transform(rows.X))[:, 1:]]
        if hasattr(classifier, "hidden_activations"):
            views += map(normalize, classifier.hidden_activations(inputs)[:1])
        points = to_points(views)
        nearest, distances = find_neighbors(points, self.points, self.halves[0], 10)
        found = {
            "distance": distances[:, 0],
            "isolation": isolation(nearest, distances, self.spacings[0]),
        }
        if len(self.spacings) > 1:
            new, known = (some[:, -self.n_learned :] for some in (points, self.points))
            n_many = max(int(np.sqrt(len(known))), 10)
            many = find_neighbors(new, known, self.halves[1], n_many)
            found["broad_isolation"] = isolation(*many, self.spacings[1])
        if self.heads is not None:
            payloads = np.asarray(rows.X, dtype=np.uint8)
            is_used = np.logical_or.accumulate(payloads[:, ::-1], axis=1)[:, ::-1]
            classes = rows.draws.mean(axis=0).argmax(axis=1)
            found["template"] = self._template(payloads, is_used, nearest)
            found["strings"] = self._strings(payloads, is_used, classes)
        return found

    def _template(self, payloads: Any, is_used: Any, nearest: Indices) -> Array:
        """Return the share of the bytes common to its neighbours that a row lacks."""
        others, width = self.heads[nearest], self.heads.shape[1]
        agreement = (others[:, 1:] == others[:, :-1]).mean(axis=1) ** 2
        agreement *= is_used[:, :width] | (others[:, 0] != 0)
        is_new = (others != payloads[:, None, :width]).all(axis=1)
        return (agreement * is_new).sum(axis=1) / (agreement.sum(axis=1) + 3)

    def _strings(self, payloads: Any, is_used: Any, classes: Indices) -> Array:
        """Return about the share of a row's 4-grams of text that its class lacks."""
        is_text = np.isin(payloads, np.r_[:17, 32:127, 255])
        is_text = np.pad(is_text & is_used, ((0, 0), (6, 0)))
        rows, ends = np.nonzero(sliding_window_view(is_text, 7, axis=1).all(axis=2))
        grams = payloads[rows[:, None], ends[:, None] - range(4)] @ 256 ** np.arange(4)
        rows, grams = np.divmod(np.unique(rows << 32 | grams), 2**32)
        keys, (known, counts) = classes[rows] << 32 | grams, self.strings
        places = known.searchsorted(keys)
        rarity = 1 / (1 + counts[places] * (known[places] == keys))
        n_grams = np.bincount(rows, minlength=len(payloads))
        return np.bincount(rows, rarity, len(payloads)) / (n_grams + 20)

    def describe(self, rows: Batch) -> dict[str, list[str]]:
        """Refuse, since format 1 kept nothing to put into words."""
        raise ValueError(
            "This detector was saved by release 0.1. Refit it to describe."
        )
