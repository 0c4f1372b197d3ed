"""One spelling for each label, and what labels say about each flow."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids.datasets._layouts import fold

NORMAL, UNKNOWN, UNNAMED = "Normal", "Unknown", "Attack"

_NAMES = (
    *(NORMAL, UNKNOWN, UNNAMED, "BENIGN"),
    *("Analysis", "Backdoor", "DoS", "Exploits", "Fuzzers", "Generic"),
    *("Reconnaissance", "Shellcode", "Worms"),
    *("Bot", "DDoS", "DoS GoldenEye", "DoS Hulk", "DoS Slowhttptest", "DoS slowloris"),
    *("FTP-Patator", "Heartbleed", "Infiltration", "PortScan", "SSH-Patator"),
    *(f"Web Attack - {name}" for name in ("Brute Force", "Sql Injection", "XSS")),
)
_BY_SPELLING = {fold(name): name for name in _NAMES} | {
    "backdoors": "Backdoor",
    "malicious": UNNAMED,
    "true": UNNAMED,
    "false": NORMAL,
    "background": UNKNOWN,
    "unlabeled": UNKNOWN,
    "unlabelled": UNKNOWN,
}
_BENIGN = [NORMAL, "BENIGN", "0"]


def is_code(name: str) -> bool:
    """Tell whether a label is a whole number."""
    return re.fullmatch(r"-?[0-9]{1,18}", name) is not None


class Speller:
    """Spells each label one way: as its data set does, or else as first met."""

    def __init__(self) -> None:
        self._met: dict[str, str] = {}

    def _spell(self, name: str) -> str:
        if whole := re.fullmatch(r"(-?[0-9]+)([.,]0*)?", name):
            return whole[1]
        if known := _BY_SPELLING.get(fold(re.sub("1\u20442", "", name))):
            return known
        name = unicodedata.normalize("NFC", " ".join(name.split()))
        return self._met.setdefault(name.casefold(), name)

    def spell(self, labels: pd.Categorical, blank: str) -> NDArray[Any]:
        """Return a name for each of the codes of ``labels``, the last for blanks."""
        return np.array([*map(self._spell, labels.categories), blank], dtype=object)


def _verdicts(names: NDArray[Any], binary: bool) -> NDArray[np.int8]:
    """Return 0 for benign names, 1 for malicious ones and -1 for mute ones."""
    mute = [
        name in (UNKNOWN, "-1") or (binary and is_code(name) and name not in "01")
        for name in names
    ]
    return np.where(mute, -1, ~np.isin(names, _BENIGN)).astype(np.int8)


def read_labels(
    columns: dict[str, Any], speller: Speller, blank: str
) -> tuple[NDArray[np.int8], NDArray[Any] | None]:
    """Return each flow's verdict, and its attack's name if the table has names.

    The label column decides, and the attack column where that is mute. ``blank`` is
    what an empty cell of the attack column means where it is the only one.
    """
    label, attack = columns.get("label"), columns.get("attack")
    if label is not None:
        verdict = _verdicts(speller.spell(label, UNKNOWN), binary=True)[label.codes]
        if attack is None:
            return verdict, None
    assert attack is not None
    names = speller.spell(attack, blank if label is None else UNKNOWN)
    by_name = _verdicts(names, binary=False)[attack.codes]
    verdict = by_name if label is None else np.where(verdict < 0, by_name, verdict)
    names[np.isin(names, [NORMAL, "BENIGN", UNKNOWN])] = UNNAMED
    names = np.append(names, np.array([NORMAL, UNKNOWN], dtype=object))
    # Blanks have the code -1, and verdicts of 0 and -1 pick the two names just added.
    codes = attack.codes.astype(np.int32) % (len(names) - 2)
    return verdict, names[np.where(verdict == 1, codes, -2 - verdict)]
