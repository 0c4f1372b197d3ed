"""Evidence on flows, which needs no labels and can be traced to single cells."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from sklearn_advnids._calibration import Indices
from sklearn_advnids._saving import Part
from sklearn_advnids.ood._evidence import Array, Evidence, Points
from sklearn_advnids.ood._flow_encoder import NEW_PORT, FlowEncoder
from sklearn_advnids.ood._flow_index import FlowIndex, LocatedFlows, kernels

# The weight of each kind of evidence in a flow's score.
_WEIGHTS = {"isolation": 2, "distance": 2.5, "rarity": 1.5, "misfit": 3, "excess": 12}

_N_FOLDS = 5
# Each measure is scaled to these two quantiles, which a few hidden attacks barely move.
_QUANTILES = [0.85, 0.98]
_BLOCK_CELLS = 2**17  # so many cells and their temporaries stay in the cache

_N_BINS = 256
_BINS_PER_DEVIATION = 8
_WINDOW = 9
_RARE = 0.05  # a value that is more common than this is no evidence

_N_CLUSTERS = 16
_CLUSTER_ROWS = 30  # a cluster has at least so many on average
_MAX_CELLS = 2**20  # of all the covariances, so a very wide table gets fewer clusters
_MAX_LEVELS = 16  # of one column, so many get an axis
_LEVEL_SIZE = 5.0  # in standard deviations, so that a cluster seldom mixes services
_SHRINKAGE = 0.03
_LEAST_VARIANCE = 1e-3
_DAMPED_FROM = 3  # a squared deviation counts in full up to about here, then by its log
_RARITY_COST = 0.25  # on each axis, lest a hidden attack pass by having its own cluster
_EXCUSED = 0.6  # of the neighbours' misfit, so that a known odd service stays quiet

_N_HOST_STATES = 512


class FlowEvidence(Evidence):
    """Evidence that can be traced to cells, which the profile then puts into words.

    It learns from the index's own flows, and the points and activity of all rows.
    """

    least_scale: ClassVar[float] = 0.05  # its unit, if known flows vary less than this

    def blame(self, flows: LocatedFlows) -> Points:
        """Return how much each cell counts towards its row's measure."""
        raise NotImplementedError

    def measure(self, flows: LocatedFlows) -> Points:
        """Return the sum over each row's cells."""
        return self.blame(flows).sum(axis=1)


class Isolation(FlowEvidence, saved_as="flows.Isolation"):
    """Judges the distance to a flow's neighbours by the distances among those.

    Downloads differ widely, and one more that differs is no news. DNS queries are all
    alike, and one that differs as much is.
    """

    name = "isolation"

    def __init__(self, known: LocatedFlows, points: Points, activity: Points) -> None:
        """Learn how far each known flow is from its own neighbours."""
        spacings = known.distances.mean(axis=1)
        self.spacings = spacings + max(spacings.mean(), 0.01)  # copies have none

    def measure(self, flows: LocatedFlows) -> Points:
        """Return the ratio of the two distances."""
        return flows.distances.sum(axis=1) / self.spacings[flows.neighbors].sum(axis=1)

    def blame(self, flows: LocatedFlows) -> Points:
        """Return what each cell adds to the distances."""
        return np.sum([flows.costs(known) for known in flows.neighbors.T], axis=0)


class Remoteness(FlowEvidence, saved_as="flows.Remoteness"):
    """The distance to the nearest known flow, plus that to the nearest trusted one.

    An attack that was hidden in training has close neighbours, but only suspect ones.
    """

    name = "distance"

    def measure(self, flows: LocatedFlows) -> Points:
        """Return the sum of the two distances."""
        return flows.distances[:, 0] + flows.trusted_distance

    def blame(self, flows: LocatedFlows) -> Points:
        """Return what each cell adds to it."""
        return flows.costs(flows.neighbors[:, 0]) + flows.costs(flows.trusted)


class Rarity(FlowEvidence, saved_as="flows.Rarity"):
    """How far below 5% the share of known flows is that have a cell's level or size.

    A few hidden attacks hardly change a share, so they cannot make it look ordinary.
    """

    name = "rarity"
    least_scale = 0.5

    def __init__(self, known: LocatedFlows, points: Points, activity: Points) -> None:
        """Count the levels, and the numbers within half a standard deviation."""
        is_nominal = known.index.is_nominal
        self.stretch = np.where(is_nominal, 1, _BINS_PER_DEVIATION).astype(np.float32)
        self.shift = np.where(is_nominal, 0, _N_BINS / 2).astype(np.float32)
        shape = len(is_nominal), _N_BINS + 1  # the last bin is for a missing cell
        counts = np.bincount(self._bins(points).ravel(), minlength=np.prod(shape))
        counts = counts.reshape(shape)
        for column in np.flatnonzero(~is_nominal):
            counts[column] = np.convolve(counts[column], np.ones(_WINDOW), "same")
        rarity = np.log(_RARE * len(points) / (counts + 0.5)).clip(min=0)
        rarity[:, -1] = 0
        rarity[~is_nominal] /= 2  # the other kinds of evidence see a rare size too
        self.rarity = (rarity * known.index.shares[:, None]).astype(np.float32)

    def _bins(self, points: Points) -> np.ndarray:
        bins = points * self.stretch + self.shift
        np.fmin(bins.clip(0, _N_BINS - 1, out=bins), _N_BINS, out=bins)
        return bins.astype(np.intp) + np.arange(points.shape[1]) * (_N_BINS + 1)

    def blame(self, flows: LocatedFlows) -> Points:
        """Return the log of how many times rarer than 5% each cell is."""
        return self.rarity.take(self._bins(flows.points))


class Misfit(FlowEvidence, saved_as="flows.Misfit"):
    """How badly a flow fits the Gaussian of the nearest cluster of known flows.

    A cluster's cells move together, as bytes do with packets. A flow that breaks such a
    rule by a little can have close neighbours, and is yet many deviations out.
    """

    name = "misfit"

    def __init__(self, known: LocatedFlows, points: Points, activity: Points) -> None:
        """Give each number an axis, and each common level one; then cluster on them."""
        axes = [(at, -1) for at in np.flatnonzero(~known.index.is_nominal)]
        for at in np.flatnonzero(known.index.is_nominal):
            common = pd.Series(known.points[:, at]).value_counts().index[:_MAX_LEVELS]
            axes += [(at, code) for code in common]
        self.columns, self.codes = np.array(axes, dtype=np.int32).T
        self.level_size = np.float32(_LEVEL_SIZE)
        X = self._on_axes(known).astype(np.float64)
        most = min(_N_CLUSTERS, len(X) // _CLUSTER_ROWS, _MAX_CELLS // len(axes) ** 2)
        labels = KMeans(max(most, 1), max_iter=30, random_state=0).fit_predict(X)
        clusters = [X[labels == label] for label in np.unique(labels)]
        self.means = np.array([rows.mean(axis=0) for rows in clusters], np.float32)
        self.whiteners = np.array([*map(_whitener, clusters)], np.float32)
        self.rarities = _RARITY_COST * np.log([len(X) / len(rows) for rows in clusters])
        self.excuses = _EXCUSED * self._costs(known).sum(axis=1)

    def _on_axes(self, flows: LocatedFlows) -> Points:
        """Return the flows' coordinates. A missing cell is taken from a neighbour."""
        X = flows.index.points.take(flows.neighbors[:, 0], axis=0)
        X = np.where(np.isnan(flows.points), X, flows.points).take(self.columns, axis=1)
        at = np.sum(self.codes < 0)  # the levels come last
        X[:, at:] = (X[:, at:] == self.codes[at:]) * self.level_size
        return X

    def _costs(self, flows: LocatedFlows) -> Points:
        """Return each axis's damped squared deviation, plus its cluster's rarity."""
        # A product for each row rounds alike in every batch, and starts no threads.
        X = self._on_axes(flows)[:, None]
        found = (np.sum(self.means**2, axis=1) / 2 - X @ self.means.T).argmin(axis=2)
        for cluster in np.unique(found):
            rows = np.flatnonzero(found == cluster)
            X[rows] = (X[rows] - self.means[cluster]) @ self.whiteners[cluster]
        costs = np.log(1 + X[:, 0] ** 2) + self.rarities[found].astype(np.float32)
        return costs * ~np.isnan(flows.points).take(self.columns, axis=1)

    def measure(self, flows: LocatedFlows) -> Points:
        """Return the sum over the axes, less a part of the neighbours' own misfit."""
        excuse = self.excuses[flows.neighbors].mean(axis=1)
        return np.fmax(self._costs(flows).sum(axis=1) - excuse, 0)

    def blame(self, flows: LocatedFlows) -> Points:
        """Return the sum over each cell's axes."""
        return self._costs(flows) @ np.eye(flows.points.shape[1])[self.columns]


def _whitener(rows: Array) -> Array:
    """Return the matrix that makes a cluster round, and turns its axes the least."""
    n_rows, n_axes = rows.shape
    covariance = np.atleast_2d(np.cov(rows.T, ddof=0))
    # Among few rows, columns move together by chance.
    doubt = _SHRINKAGE * n_axes / (n_axes + n_rows) * covariance.diagonal()
    variances, turn = np.linalg.eigh(covariance + np.diag(doubt + _LEAST_VARIANCE))
    return turn / np.sqrt(_DAMPED_FROM * variances) @ turn.T


class HostEvidence(FlowEvidence):
    """Evidence that blames the columns of ``HostContext``, not the flow's own."""

    least_scale = 1.0


class Excess(HostEvidence, saved_as="flows.Excess"):
    """The least by which a flow's hosts exceed any known ones, summed over the columns.

    A busy server may have many flows and a quiet printer many unanswered ones, while no
    known host has both. The start of a file, an outage and late rows all lower the
    counts, and none of them is an attack. So lowering a count never adds to the excess.
    """

    name = "excess"

    def __init__(self, known: LocatedFlows, points: Points, activity: Points) -> None:
        """Keep the activity of a sample of the rows, after a column of its totals."""
        sample = np.random.default_rng(0).permutation(activity)[:_N_HOST_STATES]
        self.states = kernels().as_blocks(np.column_stack([sample.sum(axis=1), sample]))

    def blame(self, flows: LocatedFlows) -> Points:
        """Return each column's excess."""
        # Twice an excess is the gap's size plus the gap itself. So the least excess is
        # where the distance, less the known total, is least.
        cells = np.insert(np.fmax(flows.activity, 0), 0, self.states.max(), axis=1)
        return np.fmax(_gaps_from_nearest(cells, self.states)[:, 1:], 0)


def _gaps_from_nearest(rows: Points, blocks: Points) -> Points:
    """Return each row less the nearest in ``blocks``, by the plain sum of the gaps."""
    weights = np.repeat(np.array([[0], [1], [0]], np.float32), rows.shape[1], axis=1)
    found = kernels().nearest(rows, blocks, weights, rows[:0])
    block, place = np.divmod(found, blocks.shape[2])
    return rows - blocks[block, :, place]


# Only models of format 2 have the next three kinds. Their index holds known activity.


class Activity(HostEvidence, saved_as="flows.Activity"):
    """How far a flow's hosts exceed most known hosts, and those of similar flows."""

    name = "activity"

    def blame(self: Any, flows: Any) -> Points:
        """Return each column's excess over the usual level and the neighbours'."""
        level, known = flows.activity, flows.index.activity
        busiest = known.take(flows.neighbors.T, axis=0).max(axis=0)
        return np.fmax(level - self.usual, 0) + np.fmax(level - busiest, 0)


class Surplus(HostEvidence, saved_as="flows.Surplus"):
    """How far a flow's hosts exceed the known hosts that behave most like them."""

    name = "surplus"

    def blame(self, flows: Any) -> Points:
        """Return each column's excess."""
        return np.fmax(_gaps_from_nearest(flows.activity, flows.index.host_states), 0)


class Unfamiliarity(HostEvidence, saved_as="flows.Unfamiliarity"):
    """The distance to those hosts, which up to doubles the flow's own evidence."""

    name = "unfamiliarity"

    def blame(self, flows: Any) -> Points:
        """Return each column's gap."""
        gaps = _gaps_from_nearest(flows.activity, flows.index.host_states)
        return np.fmax(np.abs(gaps), 0)


class FlowProfile(Part, saved_as="flows.FlowProfile"):
    """Adds up every kind of evidence on a flow, each on the scale of known flows.

    Every method takes a checked table, and a row's result never depends on the others.
    """

    def fit_score(self, X: Any, runs: Indices, rng: Any, *more: type) -> Array:
        """Learn the rows, and return a score for each that is like a later flow's.

        ``runs`` numbers the rows' periods or groups from 0, and there must be two or
        more. Each row is scored by a profile that lacks its whole run. ``more`` are
        further kinds of evidence on the flows' own columns.
        """
        self.encoder, self.weights = FlowEncoder(X), dict(_WEIGHTS)
        values = self.encoder.read(X)
        points = self.encoder.encode(values)
        middle = np.nanquantile(points, 0.5, axis=0, method="lower")
        filled = np.where(np.isnan(points), middle, points)

        folds, held_out = runs % _N_FOLDS, []
        if self.encoder.n_own < points.shape[1]:
            # Adjacent runs share their hosts' windows, so they are held out together.
            folds = runs * _N_FOLDS // (runs.max() + 1)
        for fold in np.unique(folds):
            self._learn(filled[folds != fold], runs[folds != fold], rng, more)
            held_out.append(self._measures(points[folds == fold]))
        measures = np.empty((len(self.evidence), len(points)))
        measures[:, np.argsort(folds, kind="stable")] = np.hstack(held_out)

        self._learn(filled, runs, rng, more)
        self.known_values = values[self.index.rows]
        self.onsets, high = np.quantile(measures, _QUANTILES, axis=1, keepdims=True)
        least = [[kind.least_scale] for kind in self.evidence]
        self.scales = np.maximum(high - self.onsets, least) / 2
        return self._terms(measures).sum(axis=0)

    def _learn(self, points: Points, runs: Indices, rng: Any, more: Any) -> None:
        own, activity = self._split(points)
        is_nominal = np.resize(self.encoder.is_nominal, own.shape[1])
        self.index = FlowIndex(own, runs, is_nominal, rng)
        known = self.index.locate(self.index.points, runs=runs)
        hosts = [Excess] if activity.size else []
        kinds = [Isolation, Remoteness, Rarity, *more, *hosts]
        self.evidence: list[Any] = [kind(known, own, activity) for kind in kinds]

    def charge_new_ports(self, score: float) -> None:
        """Make a port with the code ``NEW_PORT`` add more than ``score`` by itself."""
        at = [kind.name for kind in self.evidence].index("rarity")
        charge = self.onsets[at] + self.scales[at] * score
        self.evidence[at].rarity[self.index.is_nominal, NEW_PORT] += charge

    def _split(self, points: Points) -> tuple[Points, Points]:
        """Return the flows' own columns, and those of ``HostContext``."""
        own, activity = np.hsplit(points, [self.encoder.n_own])
        if not own.size:  # the index needs a column, so give it a constant one
            own = np.zeros((len(points), 1), dtype=np.float32)
        return np.ascontiguousarray(own), np.ascontiguousarray(activity)

    def _measures(self, points: Points) -> Array:
        """Return the measures of the rows, with a line for each kind of evidence."""
        blocks, step = [], max(_BLOCK_CELLS // points.shape[1], 1)
        for start in range(0, len(points), step):
            flows = self.index.locate(*self._split(points[start : start + step]))
            blocks.append([kind.measure(flows) for kind in self.evidence])
        return np.hstack(blocks, dtype=np.float64)

    def _terms(self, measures: Array) -> Array:
        """Return what each measure adds to its row's score.

        That is next to nothing below the measure's onset, and then rises without end.
        """
        weights = np.array([[self.weights[kind.name]] for kind in self.evidence])
        at_zero = _soft_ramp(-self.onsets / self.scales)
        terms = weights * (_soft_ramp((measures - self.onsets) / self.scales) - at_zero)
        if isinstance(self.evidence[-1], Unfamiliarity):
            is_own = [not isinstance(kind, HostEvidence) for kind in self.evidence]
            terms[-1] = np.tanh(terms[-1]) * terms[is_own].sum(axis=0)
        return terms

    def score(self, X: Any) -> Array:
        """Return how strange each row is, from 0 up."""
        points = self.encoder.encode(self.encoder.read(X))
        return self._terms(self._measures(points)).sum(axis=0)

    def locate(self, values: Array) -> LocatedFlows:
        """Find the known flows nearest to some rows that the encoder has read."""
        return self.index.locate(*self._split(self.encoder.encode(values)))

    def _trace(self, values: Array) -> tuple[LocatedFlows, Array]:
        """Locate some rows, and share each one's score out among its cells in use."""
        flows = self.locate(values)
        measures = np.array([kind.measure(flows) for kind in self.evidence], np.float64)
        parts, n_own = np.zeros(values.shape), self.encoder.n_own
        for kind, term in zip(self.evidence, self._terms(measures), strict=True):
            blame = kind.blame(flows).astype(np.float64)
            blame *= (term / np.maximum(blame.sum(axis=1), 1e-300))[:, None]
            cells = np.s_[n_own:] if isinstance(kind, HostEvidence) else np.s_[:n_own]
            parts[:, cells] += blame
        return flows, parts

    def explain(self, X: Any) -> Array:
        """Return what each cell adds to its row's :meth:`score`."""
        parts = np.zeros(X.shape)
        parts[:, self.encoder.positions] = self._trace(self.encoder.read(X))[1]
        return parts

    def describe(self, X: Any, unseen: str) -> list[str]:
        """Return a sentence on each row's strangest cells.

        ``unseen`` is what to say of a level that the profile does not know.
        """
        values = self.encoder.read(X)
        flows, parts = self._trace(values)
        cells = np.asarray(X, dtype=object)[:, self.encoder.positions]
        similar = self.known_values[np.column_stack([flows.neighbors, flows.trusted])]
        rows = zip(parts, cells, values, similar, strict=True)
        return [self.encoder.describe(unseen, *row) for row in rows]


def _soft_ramp(x: Array) -> Array:
    """Return ``log(1 + exp(x))``, several times as fast as ``np.logaddexp``."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
