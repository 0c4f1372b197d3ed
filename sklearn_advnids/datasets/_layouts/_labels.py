"""One spelling for each label, and what labels say about each flow."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sklearn_advnids import _vocabulary as vocabulary
from sklearn_advnids._vocabulary import MISSING, NO, YES, plain_name
from sklearn_advnids.datasets._layout import Sensor
from sklearn_advnids.datasets._layouts._sensors import all_sensors

NORMAL, UNKNOWN, UNNAMED = "Normal", "Unknown", "Attack"
# What a label says. A blank leaves the verdict to the other label column.
_BLANK, _UNLABELLED, _BENIGN, _MALICIOUS = range(-2, 2)

_PLACEHOLDERS = {*MISSING, "needmanuallabel", "nolabel"}
_NO_VERDICT = re.compile("unknown|background.*|unlabell?ed|notlabell?ed")
# A name with one of these words in it is an attack's, in any data set.
_ATTACK_WORDS = re.compile(
    "(?<![a-z])(d?dos|drdos|flood|(port)?scan|brute|patator|inject|xss|infilt|exploit"
    "|backdoor|botnet|mirai|ransomware)"
)
_MANGLED_DASH = re.compile("(?<=^webattack).{1,4}(?=brute|sql|xss)")


def is_code(name: str) -> bool:
    """Tell whether a label is a whole number."""
    return re.fullmatch(r"-?[0-9]{1,18}", name) is not None


def _key(label: Any) -> str:
    """Reduce a label to what is left when its spelling doesn't count."""
    text = re.sub(r"^(-?\d+)\.0*$", r"\1", str(label).strip().lower())
    if is_code(text) or text in MISSING:
        return text
    return _MANGLED_DASH.sub("", plain_name(unicodedata.normalize("NFC", text))) or text


class Speller:
    """Spells each label one way: as its data set does, or else as first met."""

    def __init__(self, layout: Sensor) -> None:
        names = [name for one in (*all_sensors(), layout) for name in one.attacks]
        self.attacks = {_key(name): name for name in names} | {"backdoors": "Backdoor"}
        self.relabel = layout.relabel
        self._met = {name.casefold(): name for name in (NORMAL, UNKNOWN, "BENIGN")}

    def spell(self, label: str) -> str:
        """Return the one spelling of a label."""
        for pattern, name in self.relabel.items():
            if found := re.fullmatch(pattern, label, re.IGNORECASE):
                return found.expand(name)
        name = unicodedata.normalize("NFC", " ".join(label.split()))
        known = self.attacks.get(_key(name))
        return known or self._met.setdefault(name.casefold(), name)


class Labels:
    """Reads the label columns of a file's rows, chunk after chunk."""

    def __init__(self, layout: Sensor, benign_label: Any, has_names: bool) -> None:
        self.speller, self.given = Speller(layout), benign_label
        given = [] if benign_label is None else benign_label
        many = given if isinstance(given, list | tuple | set) else [given]
        self.benign = set(map(_key, many))
        # Whether the user has said that 0 and 1, or no and yes, mean something else.
        self.recoded = any(is_code(key) or key in YES for key in self.benign - {"0"})
        # An empty list says that there is no benign label to look for.
        self.any_benign = benign_label is not None and not self.benign
        self.any_labelled, self.any_named = False, has_names
        self.signs: set[str] = set()  # which of the labels 1 and -1 have been met

    def _verdict(self, label: str) -> int:
        key = _key(self.speller.spell(label))
        if key in self.benign or _key(label) in self.benign:
            return _BENIGN
        if vocabulary.reads_benign(key) or (key in NO and not self.recoded):
            return _BENIGN
        if key in _PLACEHOLDERS or (key == "-1" and not self.recoded):
            return _BLANK
        return _UNLABELLED if _NO_VERDICT.fullmatch(key) else _MALICIOUS

    def _says_only_malicious(self, name: str) -> bool:
        return _key(name) in YES or vocabulary.reads_malicious(name)

    def _is_known_attack(self, label: str) -> bool:
        name = self.speller.spell(label)
        is_listed = _key(name) in self.speller.attacks
        has_word = _ATTACK_WORDS.search(name.lower()) is not None
        return is_listed or has_word or self._says_only_malicious(name)

    def _verdicts(self, column: pd.Categorical) -> NDArray[np.int8]:
        verdicts = [*map(self._verdict, column.categories), _BLANK]
        return np.array(verdicts, dtype=np.int8)[column.codes]

    def judge(
        self, label: pd.Categorical, attack: pd.Categorical
    ) -> tuple[NDArray[np.int8], list[str]]:
        """Return each row's verdict, and the unknown labels taken for attacks.

        The label decides. Where it is blank, the attack's name does.
        """
        verdict = self._verdicts(label)
        blank = verdict == _BLANK
        deciding = set(label.categories)
        if blank.any():
            verdict[blank] = self._verdicts(attack[blank])
            used = pd.unique(attack.codes[blank])
            deciding.update(attack.categories[used[used >= 0]])
        self.any_benign |= bool((verdict == _BENIGN).any())
        taken = [one for one in deciding if self._verdict(one) == _MALICIOUS]
        strange = sorted(one for one in taken if not self._is_known_attack(one))
        # scikit-learn's 1 is benign and its -1 is not, and others have it reversed.
        self.signs |= deciding & {"-1", "1"}
        is_open = len(self.signs) == 2 and not self.recoded
        return verdict, sorted(self.signs) if is_open else strange

    def _names(self, column: pd.Categorical) -> NDArray[Any]:
        """Return an attack's name for each of a column's codes, the last for blanks."""
        names = [self.speller.spell(label) for label in column.categories]
        is_name = [
            self._verdict(name) == _MALICIOUS
            and (is_code(name) or not self._says_only_malicious(name))
            for name in names
        ]
        return np.where([*is_name, False], np.array([*names, ""], object), UNNAMED)

    def read(
        self,
        label: pd.Categorical,
        attack: pd.Categorical,
        benign_elsewhere: Callable[[], bool],
    ) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
        """Return ``target`` and ``attack``; None while no row has had a label.

        ``benign_elsewhere`` tells whether rows that are still to come are benign.
        """
        verdict, strange = self.judge(label, attack)
        if strange and not self.any_benign and not benign_elsewhere():
            given = "" if self.given is None else f", not even {self.given!r},"
            raise ValueError(
                f"No label reads as benign{given} and {strange[:10]} aren't known "
                "attacks. Pass the benign one as benign_label, or benign_label=[] "
                "if every flow is an attack."
            )
        unlabelled = verdict < 0
        self.any_labelled |= not unlabelled.all()
        if not self.any_labelled:
            return None, None
        target = np.where(unlabelled, np.nan, verdict)
        target = target if unlabelled.any() else target.astype(np.int64)
        return target, self._attacks(label, attack, verdict)

    def _attacks(
        self, label: pd.Categorical, attack: pd.Categorical, verdict: NDArray[np.int8]
    ) -> NDArray[Any] | None:
        # Some tables have the attacks' names in their label column.
        column = label if attack.categories.empty else attack
        names = self._names(column)
        if column is label:
            names[names == "1"] = UNNAMED
        self.any_named |= column is attack or bool((names != UNNAMED).any())
        if not self.any_named:
            return None
        choices = np.array([*names, NORMAL, np.nan], object)
        codes = column.codes.astype(np.int32) % len(names)  # -1 becomes the last
        codes[verdict == _BENIGN], codes[verdict < 0] = -2, -1
        return choices.take(codes)
