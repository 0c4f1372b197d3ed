"""Go from a capture or a sensor log to explained incidents, without labels.

python examples/find_incidents.py                     # on synthetic traffic
python examples/find_incidents.py tuesday.pcap --ordinary monday.pcap --plot day.png
"""

import argparse

import pandas as pd
from sklearn.pipeline import make_pipeline

from sklearn_advnids import FlowAnomalyDetector, HostContext
from sklearn_advnids.datasets import make_flows, read_flows
from sklearn_advnids.plotting import TimelineDisplay
from sklearn_advnids.stream import group_alerts


def read(paths):
    flows = read_flows(paths, features="common")
    if flows.edges is None:
        raise SystemExit(f"There are no addresses and times in {', '.join(paths)}.")
    return flows.data.join(flows.edges)


def synthetic():
    """Return ordinary flows, and later ones among which a host scans for Telnet."""
    flows = make_flows(20_000, attack_fraction=0, random_state=0)
    columns = ["proto", "dsport", "dur", "spkts", "dpkts", "sbytes", "dbytes"]
    X = flows.data[columns].join(flows.edges)
    scan = X.iloc[[18_000] * 200].assign(proto="tcp", dsport=23, dpkts=0, dbytes=0)
    scan["source"] = "203.0.113.9"
    scan["destination"] = [f"10.9.0.{host}" for host in range(200)]
    return X[:15_000], pd.concat([X[15_000:], scan], ignore_index=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", help="captures or logs to search")
    parser.add_argument("--ordinary", nargs="+", help="captures or logs to learn from")
    parser.add_argument("--rate", type=float, default=0.01, help="of false alarms")
    parser.add_argument("--top", type=int, default=10, help="incidents to print")
    parser.add_argument("--plot", help="an image file for the timeline")
    arguments = parser.parse_args()
    if bool(arguments.files) != bool(arguments.ordinary):
        parser.error("give both the files to search and --ordinary ones to learn from")
    if arguments.files:
        ordinary, today = read(arguments.ordinary), read(arguments.files)
    else:
        print("The traffic is synthetic.")
        ordinary, today = synthetic()

    detector = FlowAnomalyDetector(false_alarm_rate=arguments.rate, random_state=0)
    model = make_pipeline(HostContext(), detector).fit(ordinary)
    X = model[0].transform(today)
    scores = -detector.decision_function(X)  # above zero for an alert
    incidents = group_alerts(today, scores > 0, scores)

    n_alerts = (scores > 0).sum()
    print(f"{len(today):,} flows, {n_alerts:,} alerts, {len(incidents):,} incidents")
    for it in incidents.head(arguments.top).itertuples():
        print(
            f"\n{it.first_time:%Y-%m-%d %H:%M:%S}  {it.role} {it.host}  "
            f"flows: {it.n_flows:,}  peers: {it.n_peers:,}"
        )
        print(f"  {detector.describe(X.iloc[[it.worst_row]])[0]}")
    if arguments.plot:
        display = TimelineDisplay(today["time"], scores, incidents).plot()
        display.figure_.savefig(arguments.plot, bbox_inches="tight")


if __name__ == "__main__":
    main()
