"""Take each of Zeek's finished conn logs once, and print the new incidents.

python examples/follow_zeek_log.py                    # on synthetic traffic
python examples/follow_zeek_log.py /opt/zeek/logs     # every hour, from cron
"""

import argparse
import sys
from pathlib import Path

import joblib

from sklearn_advnids import IncidentDetector
from sklearn_advnids.datasets import make_network_log, read_flows


def take(detector, X):
    incidents = detector.partial_fit(X).incidents_
    for it in incidents[incidents["is_new"]].itertuples():
        ends = f"{it.source or 'many'} -> {it.destination or 'many'}"
        print(f"{it.first_time:%Y-%m-%d %H:%M} #{it.id} {it.kind} {ends}: {it.reason}")


def follow(folder, state):
    """Take the logs that are new, and return how many could not be read."""
    detector, taken = joblib.load(state) if state.exists() else (IncidentDetector(), [])
    n_failed = 0
    # Zeek names a finished log after its hours, in a folder that is named for its day.
    for log in sorted(folder.glob("*/conn.??[:-]??[:-]??-*.log*")):
        name = log.relative_to(folder).as_posix().removesuffix(".gz")
        if name in taken:
            continue
        try:
            flows = read_flows(log, features="common")
            take(detector, flows.data.join(flows.edges))
        except (OSError, ValueError) as error:
            print(f"{log} is left for the next run: {error}", file=sys.stderr)
            n_failed += 1
            continue
        taken.append(name)
        joblib.dump((detector, taken), draft := state.with_suffix(".new"))
        draft.replace(state)
    return n_failed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="Zeek's archive of logs")
    parser.add_argument("--state", type=Path, default="incident_detector.joblib")
    arguments = parser.parse_args()
    if arguments.folder is None:
        print("The traffic is synthetic, with five attacks planted on the third day.")
        flows, detector = make_network_log(3, random_state=0), IncidentDetector()
        X = flows.data.join(flows.edges)
        for _, hours in X.groupby(X["time"].dt.floor("3h")):
            take(detector, hours)
    elif not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    elif follow(arguments.folder, arguments.state):
        sys.exit(1)


if __name__ == "__main__":
    main()
