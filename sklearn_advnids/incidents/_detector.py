"""The estimator that finds incidents."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_advnids._estimator._fitting import fit_method
from sklearn_advnids._estimator._sklearn import Interval
from sklearn_advnids._estimator._tags import FlowTableMixin
from sklearn_advnids._estimator._warnings import warn
from sklearn_advnids._saving import SavedState
from sklearn_advnids.incidents._day import Day, latest, split_days
from sklearn_advnids.incidents._decisions import Decisions
from sklearn_advnids.incidents._flows import (
    DAY,
    Flows,
    Hosts,
    check_networks,
    default_networks,
    read_flow_table,
)
from sklearn_advnids.incidents._judge import Judgement, Memory, rows_to_keep, threshold
from sklearn_advnids.incidents._report import Raised, Report


@dataclass(eq=False, repr=False)
class IncidentDetector(SavedState, FlowTableMixin, OutlierMixin, BaseEstimator):
    """Find the few things in a network's flows that an analyst should look at.

    It measures what each host does in a day, such as how regularly it calls an address
    and how many ports it probes. An incident is a measure that far exceeds both the
    host's own earlier days and the other hosts. It needs no labels and no clean day.

    ``X`` is a pandas or polars DataFrame with the common features, and ``source``,
    ``destination`` and ``time``, in any order of rows. Other columns are not read, a
    missing number counts as zero, and numeric times are seconds.

    Parameters
    ----------
    incidents_per_day : float, default=10
        About how many incidents ordinary traffic may raise in a day. It sets a
        threshold and is no cap. A log shorter than a day counts as one day.

    local_networks : list of str, default=None
        The site's own address ranges. None means the private and link-local ones, and
        in the log of a single host with a public address, that address.

    accepted : DataFrame or list of dict, default=None
        Incidents that are harmless. A decision matches on each field that it gives,
        among ``source``, ``destination``, ``protocol``, ``destination_port`` and
        ``kind``. It needs an address, which may be a network, and may have a ``note``.
        Rows of the table can be passed as they are. What is accepted raises no
        incident, and excuses no other.

    confirmed : DataFrame or list of dict, default=None
        Incidents that are real, given in the same way. They are always reported,
        whereas an intrusion that is ignored for two days becomes routine.

    max_flows : int, default=20_000_000
        The most flows that a stream keeps of its last two days, at 45 bytes each. A
        fortieth of them may be lone and small, as a flood's are, and a fifth as many
        conversations are remembered. The detector warns when it must forget more.

    random_state : int, RandomState instance or None, default=None
        Accepted like that of the other detectors. No result depends on it.

    Attributes
    ----------
    incidents_ : pandas DataFrame
        After ``fit``, the incidents in its ``X``, as :meth:`find_incidents` gives them.
        After ``partial_fit``, those of that chunk and of the last 24 hours, and the
        column ``is_new`` marks those that the call was the first to raise.

    offset_ : float
        The score below which an incident is raised.

    local_networks_ : list of str
        The ranges that were taken for the site's own.

    n_features_in_ : int
        Number of columns seen in ``fit``.

    feature_names_in_ : ndarray of shape (n_features,)
        Their names.

    Notes
    -----
    A saved detector holds the network's addresses, and after ``partial_fit`` its last
    two days of flows.

    Examples
    --------
    >>> from sklearn_advnids import IncidentDetector
    >>> from sklearn_advnids.datasets import make_network_log
    >>> flows = make_network_log(random_state=0)  # synthetic, with planted attacks
    >>> detector = IncidentDetector().fit(flows.data.join(flows.edges))
    >>> sorted(detector.incidents_["kind"][:5])
    ['beacon', 'long connection', 'new peers', 'scan', 'transfer']
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "incidents_per_day": [Interval(Real, 0, None, closed="neither")],
        "local_networks": ["array-like", str, set, None],
        "accepted": ["array-like", Mapping, None],
        "confirmed": ["array-like", Mapping, None],
        "max_flows": [Interval(Integral, 100, None, closed="left")],
        "random_state": ["random_state"],
    }

    incidents_per_day: float = 10
    _: KW_ONLY
    local_networks: Sequence[str] | None = None
    accepted: Any = None
    confirmed: Any = None
    max_flows: int = 20_000_000
    random_state: Any = None

    def _reset(self, X: Any) -> None:
        validate_data(self, X, skip_check_array=True)
        self._memory = Memory()
        self._first_scores = np.zeros((1, self._memory.scores.shape[1]))
        self._recent: Flows | None = None  # a stream's flows that aren't learnt yet
        self._raised: Raised = {}
        self._n_raised = 0
        self._n_settled = 0  # recent flows judged before the memory last changed
        # The midnight before which a stream's flows are in the memory.
        self._learnt_until = int(np.iinfo(np.int64).min)

    @fit_method
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the network from ``X``, and find what stands out in ``X`` itself.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_features)
            Flows, which may hold attacks. Each day is judged against those before it.
        y : None
            Ignored.

        Returns
        -------
        self : IncidentDetector
            The fitted detector, with the table in ``incidents_``.
        """
        flows, time_type = read_flow_table(X)
        if not len(flows):
            raise ValueError("X has no rows; at least one flow is needed.")
        self._reset(X)
        hosts, report = self._locate(flows), Report(flows, {}, 0)
        for rows in split_days(flows.time):
            judged = self._judge(flows[rows], hosts)
            report.carry_on(judged, rows)
            report.add(judged, rows)
            self._learn(judged)
        self._publish(report, time_type)
        return self

    @fit_method
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Take the next chunk of a stream, and find the incidents of the last 24 hours.

        What it takes is learnt once it is a day old, so an attack is not its own
        history. If the call fails, the detector stays as it was.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_features)
            Flows that were not given before. Some may be late, and there may be none.
        y : None
            Ignored.

        Returns
        -------
        self : IncidentDetector
            The detector, with the table in ``incidents_``.
        """
        flows, time_type = read_flow_table(X)
        if not hasattr(self, "incidents_"):
            self._reset(X)
        recent = self._recent or flows[np.arange(0)]
        n_earlier, n_raised = len(recent), self._n_raised
        flows = recent.followed_by(flows)
        hosts = self._locate(flows)
        report = Report(flows, self._raised, n_raised, n_earlier)
        is_learnt = np.zeros(len(flows), bool)
        days = split_days(flows.time, is_stream=True)
        for rows in days:
            least_row = 0 if rows is days[-1] else n_earlier
            if rows[-1] < least_row:
                continue
            # Whole days in UTC are learnt. Rows that come later still join the next.
            midnight = (latest(flows.time[rows]) // DAY - 1) * DAY
            if midnight > self._learnt_until:
                due = np.flatnonzero(~is_learnt & (flows.time < midnight))
                for some in split_days(flows.time[due].clip(self._learnt_until)):
                    self._learn(self._judge(flows[due[some]], hosts))
                    self._n_settled = n_earlier
                is_learnt[due], self._learnt_until = True, midnight
            judged = self._judge(flows[rows], hosts)
            least = judged.early_threshold(self.incidents_per_day) if n_earlier else 0
            report.add(judged, rows, least_row, (self._n_settled, least))
            self._first_scores = judged.scores[None]
        self._publish(report, time_type)
        self.incidents_["is_new"] = self.incidents_["id"] >= n_raised
        rows = np.flatnonzero(~is_learnt)
        kept = rows[rows_to_keep(flows[rows], self.max_flows)]
        self._tell_of(len(rows) - len(kept), "recent flows were forgotten early")
        self._recent, self._n_settled = flows[kept], int(np.sum(kept < self._n_settled))
        return self

    def find_incidents(self, X: Any) -> pd.DataFrame:
        """Return the incidents in later traffic. Nothing is learnt from it.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_features)
            Flows, best of a whole day. A slow attack is not found in a few minutes.

        Returns
        -------
        incidents : pandas DataFrame
            One row for each incident, worst first, with these columns:

            - ``id``, which stays the same while the incident goes on;
            - ``score``, which is lower for worse;
            - ``kind``, which is "beacon", "transfer", "long connection", "many flows",
              "scan", "new peers" or "flood";
            - ``source``, ``destination``, ``protocol`` and ``destination_port``, each
              missing where there are many. An IPv6 source that roams is its /64;
            - ``first_time`` and ``last_time``, at which its first and last flow began;
            - ``n_flows``, ``n_peers``, ``source_bytes`` and ``destination_bytes``;
            - ``reason``, a sentence;
            - ``rows``, the positions of its flows in ``X``.
        """
        report, time_type = self._report(X)
        return report.table(time_type)

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Give each flow of later traffic the score of its incident, raised or not.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_features)
            Flows. A flow's score depends on the others.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Lower for worse flows, and zero for those that don't stand out at all.
        """
        report, scores = self._report(X)[0], np.zeros(len(X))
        for rows, score in report.scored:
            scores[rows] = -score
        return scores

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return ``score_samples`` less ``offset_``.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_features)
            Flows of later traffic.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Negative for the flows of an incident.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> NDArray[np.int64]:
        """Tell which flows of later traffic are in an incident.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_features)
            Flows of later traffic.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            -1 for the flows of an incident, and 1 for the others.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: Any = None) -> NDArray[np.int64]:
        """Fit, and tell which flows of ``X`` are in ``incidents_``.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_features)
            Flows, which may hold attacks.
        y : None
            Ignored.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            -1 for the flows of an incident, and 1 for the others.
        """
        incidents, labels = self.fit(X).incidents_, np.ones(len(X), np.int64)
        for rows in incidents["rows"]:
            labels[rows] = -1
        return labels

    @property
    def offset_(self) -> float:
        """The score below which an incident is raised."""
        check_is_fitted(self)
        scores = self._memory.scores if len(self._memory.scores) else self._first_scores
        return -threshold(scores, self.incidents_per_day)

    def _locate(self, flows: Flows) -> Hosts:
        """Return the hosts. Until a day is learnt, find out which ranges are local."""
        hosts = Hosts(flows.addresses)
        if self.local_networks is not None:
            self.local_networks_ = check_networks(self.local_networks, "local_networks")
        elif not len(self._memory.scores):
            self.local_networks_ = default_networks(flows, hosts)
        return hosts

    def _judge(self, flows: Flows, hosts: Hosts) -> Judgement:
        decided = Decisions(self.accepted, self.confirmed, flows, hosts)
        is_local, known = hosts.within(self.local_networks_), self._memory.conversations
        day = Day(
            flows,
            hosts,
            is_local,
            lambda keys: known.level(keys) > 0,
            decided.is_confirmed,
        )
        return Judgement(day, self._memory, decided, self.incidents_per_day)

    def _learn(self, judged: Judgement) -> None:
        self._memory, n_dropped = judged.learnt(self.max_flows // 5)
        self._tell_of(n_dropped, "habits were forgotten early, and will count as new")

    def _tell_of(self, n_dropped: int, loss: str) -> None:
        if n_dropped:
            warn(
                f"{n_dropped:,} {loss}. To keep them, raise max_flows={self.max_flows}."
            )

    def _publish(self, report: Report, time_type: Any) -> None:
        self.incidents_ = report.table(time_type)
        self._raised, self._n_raised = report.raised, report.n_raised

    def _report(self, X: Any) -> tuple[Report, Any]:
        least = -self.offset_
        self._validate_params()
        flows, time_type = read_flow_table(X)
        hosts = Hosts(flows.addresses)
        report = Report(flows, self._raised, self._n_raised)
        for rows in split_days(flows.time):
            judged = self._judge(flows[rows], hosts)
            judged.threshold = least
            report.add(judged, rows)
        return report, time_type

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags
