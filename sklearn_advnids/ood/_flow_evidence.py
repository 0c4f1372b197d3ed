"""Evidence on flows, which needs no labels and can be traced to single cells."""

from typing import Any, ClassVar

import numpy as np

from sklearn_advnids._calibration import Indices
from sklearn_advnids._saving import Part
from sklearn_advnids._table._levels import UNSEEN, spell_level
from sklearn_advnids.ood._evidence import Array, Evidence, Points
from sklearn_advnids.ood._flow_encoder import MAX_NAMES, FlowEncoder, Nominal
from sklearn_advnids.ood._flow_index import FlowIndex, LocatedFlows
from sklearn_advnids.stream._context_names import context_phrase

# The weight of each kind of evidence in a flow's score.
_OWN_WEIGHTS = {"isolation": 1.5, "distance": 2.0, "rarity": 1.5}
_HOST_WEIGHTS = {"activity": 2.0, "surplus": 3.0, "unfamiliarity": 2 / 3}

_N_FOLDS = 5
# Each measure is scaled to these two quantiles, which a few hidden attacks barely move.
_QUANTILES = [0.85, 0.98]
_BLOCK_CELLS = 2**17  # so many cells and their temporaries stay in the cache

_N_BINS = 256
_BINS_PER_DEVIATION = 8
_WINDOW = 9
_RARE = 0.05  # a value that is more common than this is no evidence

SELDOM_SEEN = "seldom if ever seen"
_MOST_CELLS = 3
_LEAST_SHARE = 0.25  # of what the strangest cell adds, or a cell goes unmentioned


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
        spacings = self.spacings[flows.neighbors]
        return flows.distances.sum(axis=1) / spacings.sum(axis=1)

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
        bins = points * self.stretch
        bins += self.shift
        np.fmin(bins.clip(0, _N_BINS - 1, out=bins), _N_BINS, out=bins)
        return bins.astype(np.intp) + np.arange(points.shape[1]) * (_N_BINS + 1)

    def blame(self, flows: LocatedFlows) -> Points:
        """Return the log of how many times rarer than 5% each cell is."""
        return self.rarity.take(self._bins(flows.points))


class HostEvidence(FlowEvidence):
    """Evidence that blames the columns of ``HostContext``, not the flow's own.

    The start of a file, an outage and late rows all lower the counts, and none of them
    is an attack. So only an excess is evidence by itself.
    """

    least_scale = 0.5


class Activity(HostEvidence, saved_as="flows.Activity"):
    """How far a flow's hosts exceed most known hosts, and those of similar flows."""

    name = "activity"

    def __init__(self, known: LocatedFlows, points: Points, activity: Points) -> None:
        """Learn the level that 95% of known flows stay within."""
        self.usual = np.quantile(activity, 0.95, axis=0).astype(np.float32)

    def blame(self, flows: LocatedFlows) -> Points:
        """Return each column's excess over that level and over the neighbours'."""
        level, known = flows.activity, flows.index.activity
        busiest = known.take(flows.neighbors.T, axis=0).max(axis=0)
        return np.fmax(level - self.usual, 0) + np.fmax(level - busiest, 0)


class Surplus(HostEvidence, saved_as="flows.Surplus"):
    """How far a flow's hosts exceed the known hosts that behave most like them.

    A busy server may have many flows and a quiet printer many unanswered ones, while no
    known host has both.
    """

    name = "surplus"

    def blame(self, flows: LocatedFlows) -> Points:
        """Return each column's excess."""
        return np.fmax(flows.host_gaps, 0)


class Unfamiliarity(HostEvidence, saved_as="flows.Unfamiliarity"):
    """How far a flow's hosts are from any known ones, whether busier or quieter.

    It is no evidence alone, but it up to doubles that of the flow's own columns.
    """

    name = "unfamiliarity"

    def blame(self, flows: LocatedFlows) -> Points:
        """Return each column's gap."""
        return np.fmax(np.abs(flows.host_gaps), 0)


class FlowProfile(Part, saved_as="flows.FlowProfile"):
    """Adds up every kind of evidence on a flow, each on the scale of known flows.

    Every method takes a checked table, and a row's result never depends on the others.
    """

    def fit_score(self, X: Any, runs: Indices, rng: np.random.Generator) -> Array:
        """Learn the rows, and return a score for each that is like a later flow's.

        ``runs`` numbers the rows' periods or groups from 0, and there must be two or
        more. Each row is scored by a profile that lacks its whole run.
        """
        self.encoder, self.weights = FlowEncoder().fit(X), _OWN_WEIGHTS | _HOST_WEIGHTS
        values = self.encoder.read(X)
        points = self.encoder.encode(values)
        middle = np.nanquantile(points, 0.5, axis=0, method="lower")
        filled = np.where(np.isnan(points), middle, points)

        folds, held_out = runs % _N_FOLDS, []
        if self.encoder.n_own < points.shape[1]:
            # Adjacent runs share their hosts' windows, so they are held out together.
            folds = runs * _N_FOLDS // (runs.max() + 1)
        for fold in np.unique(folds):
            self._learn(filled[folds != fold], runs[folds != fold], rng)
            held_out.append(self._measures(points[folds == fold]))
        measures = np.empty((len(self.evidence), len(points)))
        measures[:, np.argsort(folds, kind="stable")] = np.hstack(held_out)

        self._learn(filled, runs, rng)
        self.known_values = values[self.index.rows]
        self.onsets, high = np.quantile(measures, _QUANTILES, axis=1, keepdims=True)
        least = [[kind.least_scale] for kind in self.evidence]
        self.scales = np.maximum(high - self.onsets, least) / 2
        return self._terms(measures).sum(axis=0)

    def _learn(self, points: Points, runs: Indices, rng: np.random.Generator) -> None:
        own, activity = self._split(points)
        is_nominal = np.resize(self.encoder.is_nominal, own.shape[1])
        self.index = FlowIndex(own, activity, runs, is_nominal, rng)
        known = self.index.locate(self.index.points, self.index.activity, runs)
        kinds: list[type[FlowEvidence]] = [Isolation, Remoteness, Rarity]
        if activity.size:
            kinds += [Activity, Surplus, Unfamiliarity]
        self.evidence = [kind(known, own, activity) for kind in kinds]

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
            if isinstance(kind, HostEvidence):
                parts[:, n_own:] += blame
            else:
                parts[:, :n_own] += blame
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
        known = np.column_stack([flows.neighbors, flows.trusted])
        rows = zip(parts, cells, values, self.known_values[known], strict=True)
        return [_describe_cells(self.encoder, unseen, *row) for row in rows]


def _soft_ramp(x: Array) -> Array:
    """Return ``log(1 + exp(x))``, several times as fast as ``np.logaddexp``."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _describe_cells(
    encoder: FlowEncoder,
    unseen: str,
    parts: Array,
    cells: Any,
    values: Array,
    similar: Array,
) -> str:
    """Name the cells of one row that add most to its score, and say what is usual.

    ``cells`` are as the user gave them, ``values`` as the encoder read them, and
    ``similar`` holds the values of the nearest known flows.
    """
    clauses: dict[str, str] = {}
    for at in np.argsort(-parts, kind="stable"):
        if parts[at] <= _LEAST_SHARE * parts.max() or len(clauses) == _MOST_CELLS:
            break
        column, value = encoder.columns[at], values[at]
        name = str(encoder.names[encoder.positions[at]])
        name = f"column {name}" if name.isdigit() else name.strip()
        is_unnamed = encoder.positions[at] in encoder.levels and value == UNSEEN
        text = spell_level(cells[at]) if is_unnamed else column.spell(value)
        phrase = context_phrase(name)
        subject = phrase.format(text) if phrase else f"{name} {text}"

        if isinstance(column, Nominal) and column.is_new(value):
            remark = SELDOM_SEEN if len(column.names or ()) == MAX_NAMES else unseen
        elif column.is_usual(value) and (others := _unlike(value, similar[:, at])).size:
            remark = f"usually {column.spell_usual(others)} in similar flows"
        else:
            remark = f"usually {column.spell_usual()}"
        clauses.setdefault(_topic(name), f"{subject}, {remark}")
    return "; ".join(clauses.values()) or "nothing unusual"


def _topic(name: str) -> str:
    """Return what a column is about, so that a sentence doesn't say one thing twice."""
    if not (phrase := context_phrase(name)):
        return name
    return "unanswered" if "unanswered" in phrase else phrase.split(" in ")[0]


def _unlike(value: float, known: Array) -> Array:
    """Return the known values on the side of ``value`` where most of them lie."""
    sides = known[known < value], known[known > value], known[np.isnan(known)]
    return max(sides, key=len)
