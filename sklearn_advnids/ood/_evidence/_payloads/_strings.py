"""Text that known traffic lacks."""

import re

from sklearn_advnids.ood._evidence._base import Array
from sklearn_advnids.ood._evidence._payloads._base import (
    PayloadEvidence,
    Payloads,
    quote,
)
from sklearn_advnids.ood._evidence._payloads._redaction import RARE_TEXT

_STEADY_BYTES = 20  # added to a payload's text, so that a little counts for little
_QUOTED_BYTES = 32


class Strings(PayloadEvidence):
    """The share of a payload's text that lies in no common string."""

    def measure(self, payloads: Payloads) -> dict[str, Array]:
        """Return the share."""
        return {"strings": payloads.n_rare_text / (payloads.n_text + _STEADY_BYTES)}

    def describe(self, payloads: Payloads) -> dict[str, list[str]]:
        """Quote the longest stretch of such text."""
        phrases = []
        for raw, redacted, n_rare in zip(
            payloads.raw, payloads.redacted, payloads.n_rare_text, strict=True
        ):
            stretches = re.finditer(b"%c+" % RARE_TEXT, redacted.tobytes())
            longest = max(stretches, key=lambda found: len(found[0]), default=None)
            text = raw[slice(*longest.span()) if longest else slice(0)][:_QUOTED_BYTES]
            phrases.append(f"{n_rare} bytes of unfamiliar text, such as {quote(text)}")
        return {"strings": phrases}
