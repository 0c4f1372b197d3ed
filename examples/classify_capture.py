"""Give each packet of a capture its class, or call it unknown.

python examples/classify_capture.py [--train FILE ...] [--labels FILE ...]
    [--capture FILE ...]

It trains on Payload-Byte tables, or on captures whose labels come from flow tables.
With no files, it trains on synthetic payloads without their DoS class, and classifies
other synthetic packets that include it.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupShuffleSplit

from sklearn_advnids import NovelAttackDetector
from sklearn_advnids.datasets import (
    label_payloads,
    make_payloads,
    read_flows,
    read_payloads,
)

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--train", nargs="+", metavar="FILE", help="tables or captures")
parser.add_argument("--labels", nargs="+", metavar="FILE", help="labelled flow tables")
parser.add_argument(
    "--clock-offset", type=float, default=0, help="of --labels, seconds"
)
parser.add_argument("--capture", nargs="+", metavar="FILE", help="pcap or pcapng files")
parser.add_argument("--alpha", type=float, default=0.05, help="the false-alarm rate")
arguments = parser.parse_args()

if arguments.train:
    labelled = read_payloads(arguments.train)
    if arguments.labels:
        flows = read_flows(arguments.labels)
        labelled = label_payloads(labelled, flows, clock_offset=arguments.clock_offset)
    if labelled.target is None:
        parser.error("a capture has no labels, so give a flow table as --labels")
    X, y = labelled.data, labelled.target
    # The packets of a flow are alike, so they stay on one side of every split.
    groups = labelled.packets["flow"].to_numpy() if arguments.labels else None
    print(f"Training on {len(X):,} payloads; left out: {labelled.skipped or 'none'}")
else:
    labelled = make_payloads(3000, random_state=0)
    X, y = (part[labelled.target != "DoS"] for part in (labelled.data, labelled.target))
    groups = None
    print(f"Training on {len(X):,} synthetic payloads, none of them DoS")

if arguments.capture:
    traffic = read_payloads(arguments.capture)
    rows, truth, packets = traffic.data, traffic.target, traffic.packets
    print(
        f"The capture has {len(rows):,} payloads; left out: {traffic.skipped or 'none'}"
    )
    if not len(rows):
        parser.exit()
elif arguments.train:
    print("There is no capture, so a fifth of them are kept back to classify")
    split = GroupShuffleSplit(test_size=0.2, random_state=0)
    train, test = next(
        split.split(X, y, np.arange(len(X)) if groups is None else groups)
    )
    rows, truth, packets = X[test], y[test], labelled.packets.iloc[test]
    X, y, groups = X[train], y[train], None if groups is None else groups[train]
else:
    traffic = make_payloads(1000, random_state=1)
    rows, truth, packets = traffic.data, traffic.target, traffic.packets

detector = NovelAttackDetector(alpha=arguments.alpha, random_state=0)
detector.fit(X, y, groups=groups)
verdicts = pd.Series(detector.classify(rows, "unknown"), name="verdict").astype(str)
print(f"\nAbout {arguments.alpha:.1%} of new known payloads are called unknown.\n")
if truth is None:
    print(verdicts.value_counts().to_string())
else:
    print(pd.crosstab(pd.Series(truth, name="class"), verdicts).to_string())

strangest = np.argsort(detector.score_samples(rows), kind="stable")[:5]
report = packets.iloc[strangest].filter(regex="^(frame|source|destination|protocol)$")
report = report.assign(
    verdict=verdicts[strangest].to_numpy(),
    p_value=detector.p_values(rows[strangest]).round(4),
    evidence=detector.explain(rows[strangest]).idxmin(axis=1).to_numpy(),
    payload=[f"{row.tobytes()!r:.40}" for row in rows[strangest]],
)
print(f"\nThe strangest packets:\n\n{report.to_string(index=False)}")
