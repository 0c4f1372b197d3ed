"""From Payload-Byte tables to what ``read_payloads`` returns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import Bunch

from sklearn_advnids.datasets._layouts._labels import UNKNOWN, Speller, is_code
from sklearn_advnids.datasets._layouts._recognise import open_tables
from sklearn_advnids.datasets._layouts._sensors import all_sensors
from sklearn_advnids.datasets._layouts._sensors._payload_byte import BYTE_COLUMN, LAYOUT
from sklearn_advnids.datasets._tables._byte_columns import BYTES
from sklearn_advnids.datasets._tables._clean import clean_parts, shared_columns
from sklearn_advnids.datasets._tables._files import Source
from sklearn_advnids.datasets._tables._parser import Options, Parser
from sklearn_advnids.datasets._tables._parts import Part, regroup, with_progress


def _tables(sources: list[Source], options: Options) -> Iterator[tuple[str, Parser]]:
    for file, parser in open_tables(sources, options, of_payloads=True):
        count = sum(name.startswith(BYTE_COLUMN) for name in parser.names)
        for number in range(1, count + 1):
            if (name := f"{BYTE_COLUMN}{number}") not in parser.names:
                raise ValueError(f"{file} has {count} byte columns, but lacks {name}.")
        yield file, parser


def _target(labels: pd.Categorical | None, speller: Speller) -> NDArray[Any] | None:
    if labels is None or (len(labels) and labels.categories.empty):
        return None
    names = np.array([*map(speller.spell, labels.categories), UNKNOWN], object)
    if all(map(is_code, names[:-1])):
        names = np.array([*map(int, names[:-1]), -1], dtype=np.int64)
    return names[labels.codes]


def table_payloads(
    sources: list[Source], size: int, n_bytes: int, decimal: str | None, verbose: bool
) -> Iterator[Bunch]:
    """Check the headers at once, and return the payloads in chunks of ``size`` rows."""
    options, speller = Options(all_sensors(), decimal), Speller(LAYOUT)
    wanted = {*LAYOUT.features, "label", "attack"}
    names = shared_columns([one.names & wanted for _, one in _tables(sources, options)])

    def parts() -> Iterator[Part]:
        for file, parser in _tables(sources, options):
            for columns, skipped in clean_parts(file, parser, names):
                payloads = columns[BYTES][:, :n_bytes]
                if padding := n_bytes - payloads.shape[1]:
                    payloads = np.pad(payloads, [(0, 0), (0, padding)])
                yield Part(columns | {BYTES: payloads}, skipped)

    def bunch(part: Part) -> Bunch:
        columns = part.columns
        packets = {name: columns[name] for name in LAYOUT.features if name in columns}
        return Bunch(
            data=columns[BYTES],
            target=_target(columns.get("attack", columns.get("label")), speller),
            packets=pd.DataFrame(packets, pd.RangeIndex(part.n_rows), copy=False),
            skipped=dict(part.skipped),
        )

    return map(bunch, regroup(with_progress(parts(), verbose), size))
