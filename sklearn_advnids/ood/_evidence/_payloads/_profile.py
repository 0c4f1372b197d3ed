"""What known payloads are like, and how a new one differs."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sklearn_advnids.ood._evidence._base import Array, Indices, Profile, Rows
from sklearn_advnids.ood._evidence._clusters import cluster
from sklearn_advnids.ood._evidence._payloads._alphabet import Alphabet
from sklearn_advnids.ood._evidence._payloads._base import (
    Known,
    PayloadEvidence,
    Payloads,
)
from sklearn_advnids.ood._evidence._payloads._isolation import BroadIsolation, Isolation
from sklearn_advnids.ood._evidence._payloads._points import payload_points
from sklearn_advnids.ood._evidence._payloads._redaction import (
    STRING_BYTES,
    common_strings,
    scanned,
)
from sklearn_advnids.ood._evidence._payloads._strings import Strings
from sklearn_advnids.ood._evidence._payloads._template import Template
from sklearn_advnids.preprocessing._payload import check_bytes

_KINDS: dict[str, type[PayloadEvidence]] = {
    "distance": Isolation,
    "isolation": Isolation,
    "broad_isolation": BroadIsolation,
    "alphabet": Alphabet,
    "template": Template,
    "strings": Strings,
}


def _weights(known: Payloads) -> dict[str, float]:
    """Weigh the evidence by how much of the known payloads redaction leaves."""
    n_rare = (known.redacted != known.raw).sum(axis=1)
    rare = float(np.mean(n_rare / np.maximum(known.lengths, 1)).round(1).clip(0.1, 0.9))
    of_redacted = ["distance", "isolation", "broad_isolation"]
    weights = {"alphabet": 2.5 * rare, "template": min(5 * (1 - rare), 2)}
    return weights | dict.fromkeys(of_redacted, 1.4 * (1 - rare))


class PayloadProfile(Profile):
    """Redacts payloads, and takes the chosen kinds of evidence on them."""

    usual = offered = tuple(_KINDS)

    def fit(
        self,
        rows: Rows,
        flows: Indices,
        min_flows: int,
        repeated: NDArray[Any],
        names: list[str],
    ) -> Self:
        """Learn what the distinct ``rows`` of ``min_flows`` flows have in common.

        The ``repeated`` payloads occur whole in so many flows. They are known by their
        hashes, since one copy of each is all that the evidence sees.
        """
        from sklearn_advnids.ood._evidence._payloads._kernels import (
            find_lengths,
            hash_payloads,
        )

        whole = np.ascontiguousarray(repeated, dtype=np.uint8)
        self.repeated = np.sort(hash_payloads(whole, find_lengths(whole)))
        raw = check_bytes(None, rows.X)
        ends = scanned(find_lengths(raw), raw.shape[1])
        self.strings = common_strings(raw, ends, flows, min_flows, STRING_BYTES)
        payloads = self._read(rows)
        clusters = cluster(payloads.points, flows, min_flows)
        known = Known(payloads, flows, min_flows, clusters)
        kinds = dict.fromkeys(_KINDS[name] for name in names if name in _KINDS)
        self.weights = _weights(payloads)
        self.evidence = [kind().fit(known) for kind in kinds]
        return self

    def _read(self, rows: Rows) -> Payloads:
        from sklearn_advnids.ood._evidence._payloads import _kernels

        raw = check_bytes(None, rows.X)
        lengths = _kernels.find_lengths(raw)
        is_common, redacted = np.zeros(raw.shape, bool), np.zeros(raw.shape, np.uint8)
        _kernels.mark_common(
            raw, scanned(lengths, raw.shape[1]), self.strings, is_common
        )
        n_text, n_rare_text = _kernels.redact(raw, lengths, is_common, redacted)
        points = payload_points(redacted, lengths, rows)
        return Payloads(raw, lengths, is_common, redacted, n_text, n_rare_text, *points)

    def measure(self, rows: Rows) -> dict[str, Array]:
        """Return each measure of the rows, which is 0 for a repeated payload."""
        from sklearn_advnids.ood._evidence._payloads._kernels import hash_payloads

        payloads = self._read(rows)
        hashes = hash_payloads(payloads.raw, payloads.lengths)
        is_new = self.repeated.searchsorted(hashes) == self.repeated.searchsorted(
            hashes, "right"
        )
        return {
            name: values * is_new
            for kind in self.evidence
            for name, values in kind.measure(payloads).items()
        }

    def describe(self, rows: Rows) -> dict[str, list[str]]:
        """Return what each measure finds in each row."""
        payloads = self._read(rows)
        return {
            n: v for kind in self.evidence for n, v in kind.describe(payloads).items()
        }
