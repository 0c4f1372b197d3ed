"""One spelling for each label, and what labels say about each flow."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids.datasets._layouts._layout import fold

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
_MANGLED_DASH = re.compile("(?<=^webattack).{1,4}(?=brute|sql|xss)")
_BENIGN = [NORMAL, "BENIGN", "0"]


def is_code(name: str) -> bool:
    """Tell whether a label is a whole number."""
    return re.fullmatch(r"-?[0-9]{1,18}", name) is not None


class Speller:
    """Spells each label one way: as its data set does, or else as first met."""

    def __init__(self) -> None:
        self._met: dict[str, str] = {}

    def _spell(self, name: str) -> str:
        if known := _BY_SPELLING.get(_MANGLED_DASH.sub("", fold(name))):
            return known
        name = unicodedata.normalize("NFC", " ".join(name.split()))
        return self._met.setdefault(name.casefold(), name)

    def spell(self, labels: pd.Categorical, blank: str) -> NDArray[Any]:
        """Return a name for each of the codes of ``labels``, the last for blanks."""
        return np.array([*map(self._spell, labels.categories), blank], dtype=object)


def _verdicts(names: NDArray[Any], binary: bool) -> NDArray[np.int8]:
    """Return 0 for benign names, 1 for malicious ones and -1 for mute ones."""
    mute = np.isin(names, [UNKNOWN, "-1"])
    if binary:
        mute |= [is_code(name) and name not in ("0", "1") for name in names]
    return np.where(mute, -1, ~np.isin(names, _BENIGN)).astype(np.int8)


def read_labels(
    label: pd.Categorical | None,
    attack: pd.Categorical | None,
    blank_attack: str | None,
    speller: Speller,
) -> tuple[NDArray[np.int8] | None, NDArray[Any] | None]:
    """Return each flow's verdict, and its attack's name, as far as the table has them.

    The label decides. Where it is mute or absent, the attack's name does, unless
    ``blank_attack`` is None.
    """
    verdict = None
    if label is not None:
        verdict = _verdicts(speller.spell(label, UNKNOWN), binary=True)[label.codes]
    if attack is not None and blank_attack is not None:
        names = speller.spell(attack, blank_attack if label is None else UNKNOWN)
        by_name = _verdicts(names, binary=False)[attack.codes]
        verdict = (
            by_name if verdict is None else np.where(verdict < 0, by_name, verdict)
        )
    if verdict is None or (len(verdict) and verdict.max() < 0):
        return None, None
    if attack is None and verdict.min(initial=0) == 0:
        return verdict, None

    names = np.array([NORMAL, UNNAMED, UNKNOWN], dtype=object)[verdict]
    if attack is not None:
        attacks = speller.spell(attack, UNNAMED)
        attacks[np.isin(attacks, [NORMAL, "BENIGN", UNKNOWN])] = UNNAMED
        names[verdict == 1] = attacks[attack.codes[verdict == 1]]
    return verdict, names
