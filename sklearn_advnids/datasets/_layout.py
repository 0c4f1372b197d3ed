"""The description of a table: what it calls its columns, and what they hold."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from sklearn_advnids._vocabulary import ROLE_NAMES, plain_name, role_of

Formula = str | Callable[..., Any]


def words(text: str) -> tuple[str, ...]:
    """Return the names in a text, which white space separates."""
    return tuple(text.split())


TEXT_KINDS = ("text", "lower", "upper", "verbatim", "address")
TIME_KINDS = ("time", "milliseconds", "date")
ID_KINDS = ("id", "numeric id")
NUMBER_KINDS = ("number", "count", "port", "port or -1", "hex", "flag", "bits", "byte")
KINDS = (*NUMBER_KINDS, *TEXT_KINDS, *TIME_KINDS, *ID_KINDS)
# The columns that aren't features, and their kinds.
ROLES = {
    "id": "id",
    "source": "address",
    "destination": "address",
    "time": "time",
    "end": "time",
    "label": "verbatim",
    "attack": "verbatim",
    "event": "lower",
}
COUNTS = words("source_packets destination_packets source_bytes destination_bytes")
COMMON = ("protocol", "destination_port", "duration", *COUNTS)
# What tells one flow between two hosts from another, and the kinds of those columns.
KEYS = {"protocol": "lower", "source_port": "port", "destination_port": "port"}
# What a layout may also give: the bytes to take off each packet, and whether a row only
# reports a flow's totals so far.
EXTRAS = ("link_header", "is_interim")
# The features of a one-way record, and what else helps to pair it.
RECORD = (*KEYS, "source_packets", "source_bytes", "tcp_flags")
FOR_PAIRING = words("tcp_flags icmp_type sampling_rate clock_error observer is_two_way")
ETHERNET, IP, TCP, UDP = 14, 20, 20, 8  # the least size of each header
_KINDS = ROLES | KEYS | {"observer": "text", "tcp_flags": "bits"}
_MIN_FEATURES = 5


@dataclass(eq=False)
class Layout:
    """Says what the columns of a table of your own hold, for :func:`read_flows`.

    Parameters
    ----------
    columns : dict
        For each column to read, the name to give it and the name that it has in the
        file, or a tuple of such names. Letter case and punctuation don't count.

        ``source``, ``destination``, ``time``, ``end``, ``id``, ``label`` (benign or
        not) and ``attack`` (its name) go to the result's other fields. Any other
        column is a feature. A feature that has the name of a common feature, or
        ``source_port``, is taken for it, in seconds and IP bytes.
    kinds : dict, default={}
        The kind of each feature that isn't a number: ``"text"``, text to put in
        ``"lower"`` or ``"upper"`` case, a ``"port"``, a true or false ``"flag"``, or
        ``"hex"`` digits. A ``time`` or an ``end`` may be given as ``"milliseconds"``.
    common : dict, default={}
        For each common feature that needs converting, a function that computes it.
        Its parameters name the columns that it needs, and it gets them as arrays. In
        place of a function, a column's name takes that column as it is, and a tuple
        gives several ways, of which the first that the file allows is used.
    one_way : bool, default=False
        Whether each row counts only what its source sent, as the records of routers
        and clouds do. They are then paired into flows, with the opener as the source.
        That takes ``source``, ``destination``, both ports, ``protocol``, ``time``,
        ``source_packets`` and ``source_bytes``. It also uses ``duration`` or ``end``,
        ``tcp_flags`` (a number, or letters such as ``...AP.SF``), ``icmp_type``,
        ``sampling_rate``, and the ``observer`` that wrote the record.
    name : str, default="the layout"
        What error messages call the layout.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_advnids.datasets import Layout, read_flows
    >>> table = pd.DataFrame(
    ...     [["TCP", 443, 1500, 6, 5, 420, 1168, "pass"]],
    ...     columns=["Proto", "Port", "Millis", "Out", "In", "Sent", "Got", "Verdict"],
    ... )
    >>> layout = Layout(
    ...     {
    ...         "protocol": "Proto",
    ...         "destination_port": "Port",
    ...         "millis": "Millis",
    ...         "source_packets": "Out",
    ...         "destination_packets": "In",
    ...         "source_bytes": "Sent",
    ...         "destination_bytes": "Got",
    ...         "label": "Verdict",
    ...     },
    ...     common={"duration": lambda millis: millis / 1000},
    ... )
    >>> flows = read_flows(table, features="common", layout=layout, benign_label="pass")
    >>> flows.data.loc[0].tolist()
    ['tcp', np.float64(443.0), np.float64(1.5), ...]
    >>> flows.target
    array([0])
    """

    columns: Mapping[str, str | Sequence[str]]
    _: KW_ONLY
    kinds: Mapping[str, str] = field(default_factory=dict)
    common: Mapping[str, Formula | tuple[Formula, ...]] = field(default_factory=dict)
    one_way: bool = False
    name: str = "the layout"

    def __post_init__(self) -> None:
        unknown = self.common.keys() - {*COMMON, *KEYS, *EXTRAS, *FOR_PAIRING}
        for problem, wrong in {
            "kinds names columns that columns lacks": self.kinds.keys() - self._names(),
            f"kinds may be {KINDS}, not": set(self.kinds.values()).difference(KINDS),
            f"common may have source_port and {COMMON}, not": unknown,
        }.items():
            if wrong:
                raise ValueError(f"{problem}: {sorted(wrong)}.")
        if not self._names() - ROLES.keys():
            raise ValueError(f"columns has no feature: {list(self.columns)}.")

    def _names(self) -> set[str]:
        return set(self.columns)


@dataclass(eq=False)
class Sensor(Layout):
    """A layout that is recognised from a file's header.

    Each module in ``_sensors`` has one, as ``LAYOUT``. ``columns`` lists only the names
    that files spell otherwise than we do, and a file may lack any column. The ports and
    the protocol are known by their names.
    """

    _: KW_ONLY
    features: tuple[str, ...] = ()
    # Columns that tell the layout, spelled just so, where its features don't.
    signs: tuple[str, ...] = ()
    # Columns that rule the layout out.
    never: tuple[str, ...] = ()
    # Columns that aren't features. ``other_source`` fills blanks in ``source``, say.
    helpers: tuple[str, ...] = ()
    # What the formulas need to know about a whole file, told from its first rows.
    constants: Mapping[str, Callable[..., float]] = field(default_factory=dict)
    # The attacks of the public data sets in this layout, as these spell them.
    attacks: tuple[str, ...] = ()
    # What to read in place of the labels that match a pattern; it may cite groups.
    relabel: Mapping[str, str] = field(default_factory=dict)
    # What a blank attack name means, where no label column decides.
    blank_attack: str = ""
    # Undoes what is known to be wrong with the columns, given those that it needs.
    mend: Callable[[dict[str, Any]], dict[str, Any]] = dict
    mend_needs: tuple[str, ...] = ()
    # By reason, a formula that tells the rows to leave out.
    leave_out: Mapping[str, Formula] = field(default_factory=dict)

    # For files without a header: their columns, how many of the last ones some files
    # lack, and a pattern for how a row begins, with commas between its cells.
    header: tuple[str, ...] = ()
    n_optional: int = 0
    row_start: str = ""

    # Whether a column that a file lacks is unset in every row, and not unknown.
    omits_unset: bool = False
    # By column, a pattern for its cells in the records that aren't flows.
    other_events: Mapping[str, str] = field(default_factory=dict)
    # The same, for the records that say that the sensor lost some flows.
    gaps: Mapping[str, str] = field(default_factory=dict)
    # Columns of which a JSON record needs one to be a flow, and not another event.
    row_keys: tuple[str, ...] = ()
    # A pattern for the lines of a summary below the rows.
    summary: str = "(?!)"
    # A pattern that finds, above the header, the "event" that every row is.
    title_event: str = "(?!)"
    # A pattern for the dates that the sensor is known to write with the day first.
    day_first: str = "^$"
    # A pattern that finds, above the header, how the file marks a missing value.
    missing_mark: str = "(?!)"
    # What stands between some of the columns, in place of the separator.
    other_separator: str = ""
    # Columns in which a dash is a category, though elsewhere it means missing.
    keep_dash: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._spellings = {
            name: (keys,) if isinstance(keys, str) else tuple(keys)
            for name, keys in self.columns.items()
        }
        self._theirs = [(n, key) for n, keys in self._spellings.items() for key in keys]
        self._own = self._theirs + [(n, n) for n in (*self.features, *self.helpers)]
        self._own_keys = {plain_name(key) for _, key in self._own} | ROLES.keys()
        keys = self._key_columns()
        self.kinds = {keys[role]: KEYS[role] for role in keys} | dict(self.kinds)
        self.common = keys | dict(self.common)
        # People rename these columns when they publish any sensor's table again.
        renamed = {"source": "source", "destination": "destination"} | keys
        usual = [(renamed[role], key) for role in renamed for key in ROLE_NAMES[role]]
        # Our names for the roles come last, since a log shipper may have added a source
        # or a time that is something else.
        self._usual = [(name, key) for name, key in usual if key not in ROLES]
        self._usual += [(role, role) for role in ROLES if role != "id"]

    def _key_columns(self) -> dict[str, str]:
        """Return the columns that hold the ports and the protocol, by their role."""
        roles = {role_of(name): name for name in (*self.helpers, *self.features)}
        return {role: roles[role] for role in KEYS if role in roles}

    def _names(self) -> set[str]:
        return {*self.features, *self.helpers, *ROLES}

    def kind(self, name: str) -> str:
        """Return the kind of value that a column holds."""
        role = name.removeprefix("other_") if name in self.helpers else name
        return self.kinds.get(name) or _KINDS.get(role, "number")

    def spellings(self) -> dict[str, tuple[str, ...]]:
        """Return what files call each column. A slash leads into a JSON object."""
        ours = {name: (name,) for name in (*self.features, *self.helpers)}
        spellings = ours | self._spellings
        # People add these columns, and spell them as they like.
        for name in ("label", "attack"):
            keys = (*spellings.get(name, ()), name)
            spellings[name] = tuple(dict.fromkeys((*keys, *map(str.capitalize, keys))))
        return spellings

    def _find(self, header: Sequence[str], keys: list[Any]) -> dict[str, int]:
        free: dict[str, list[int]] = {}
        for position, key in enumerate(header):
            free.setdefault(plain_name(key), []).append(position)
        found: dict[str, int] = {}
        for name, key in keys:
            if name not in found and (positions := free.get(plain_name(key))):
                found[name] = positions.pop(0)
        return found

    def match(self, header: Sequence[str]) -> dict[str, int]:
        """Return the position of each known column; of a repeated one, the first."""
        return self._find(header, self._own + self._usual)

    def score(self, header: Sequence[str]) -> tuple[Any, ...] | None:
        """Return how well a header fits, to compare layouts by; None if it doesn't."""
        keys = set(map(plain_name, header)) - {""}
        spelled = {key.lower().replace("/", ".") for key in header}
        signed = len(self.signs) * spelled.issuperset(self.signs)
        if not signed and len(keys & self._own_keys) < _MIN_FEATURES:
            return None
        found = self.match(header)
        n_features = len(found.keys() & self.features)
        # Names that any table may have don't count toward the least that must be there.
        n_own = len(self._find(header, self._own).keys() & self.features)
        mostly = 2 * n_features >= len(self.features) or 2 * len(found) > len(keys)
        fits = n_own >= _MIN_FEATURES and mostly
        if self.one_way:  # many a table has ports, packets and bytes
            needed = {"source", "time", "protocol"} & self.columns.keys()
            fits &= self._find(header, self._theirs).keys() >= needed
        if not (fits or signed) or keys.intersection(map(plain_name, self.never)):
            return None
        n_native = len(keys.intersection(map(plain_name, self.features)))
        return fits, signed, len(found), n_native, not self.signs, self.name

    def header_for(self, row: Sequence[str]) -> list[str] | None:
        """Return the header for a first row that has no names, or only numbers."""
        # pandas writes an index before the cells, and a log service writes a time.
        index = [""] if re.match(r",0$|\S+Z,", ",".join(row[:2])) else []
        cells = list(row[len(index) :])
        if self.header and 0 <= len(self.header) - len(cells) <= self.n_optional:
            is_numbered = cells == list(map(str, range(len(cells))))
            if is_numbered or re.match(self.row_start, ",".join(row), re.IGNORECASE):
                return [*index, *self.header[: len(cells)]]
        return None


class _UserSensor(Sensor):
    """A user's layout, which reads the columns that it lists, and needs them all."""

    def _key_columns(self) -> dict[str, str]:
        return {}

    def match(self, header: Sequence[str]) -> dict[str, int]:
        return self._find(header, self._theirs)

    def spellings(self) -> dict[str, tuple[str, ...]]:
        return self._spellings

    def score(self, header: Sequence[str]) -> tuple[Any, ...] | None:
        found = self.match(header)
        return (len(found),) if 2 * len(found) > len(self.columns) else None


def as_sensor(layout: Layout) -> Sensor:
    """Return a user's layout as the parsers take it."""
    features = tuple(name for name in layout.columns if name not in ROLES)
    return _UserSensor(**vars(layout), features=features)
