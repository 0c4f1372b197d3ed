"""List the incidents in a capture or a sensor's log, without labels.

python examples/find_incidents.py                     # on synthetic traffic
python examples/find_incidents.py conn.log --plot day.png
python examples/find_incidents.py tuesday.pcap --history monday.pcap
"""

import argparse

from sklearn_advnids import IncidentDetector
from sklearn_advnids.datasets import make_network_log, read_flows
from sklearn_advnids.plotting import IncidentDisplay


def read(paths):
    flows = read_flows(paths, features="common")
    if flows.edges is None:
        raise ValueError(f"There are no addresses and times in {', '.join(paths)}.")
    return flows.data.join(flows.edges)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", help="captures or logs to search")
    parser.add_argument("--history", "--ordinary", nargs="+", help="earlier ones")
    parser.add_argument("--local", nargs="+", help="the site's address ranges")
    parser.add_argument("--top", type=int, default=10, help="incidents to print")
    parser.add_argument("--plot", help="an image file for the incidents over time")
    arguments = parser.parse_args()
    if arguments.history and not arguments.files:
        parser.error("give the files to search before --history")

    detector = IncidentDetector(local_networks=arguments.local)
    try:
        if arguments.files:
            X = read(arguments.files)
        else:
            print("The traffic is synthetic, with five planted attacks.")
            flows = make_network_log(random_state=0)
            X = flows.data.join(flows.edges)
        if arguments.history:
            incidents = detector.fit(read(arguments.history)).find_incidents(X)
        else:
            incidents = detector.fit(X).incidents_
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None

    print(f"{len(X):,} flows, {len(incidents):,} incidents")
    ends = ["source", "destination", "destination_port"]
    named = incidents.astype(dict.fromkeys(ends, "string")).fillna("many")
    for it in named.head(arguments.top).itertuples():
        print(
            f"\n{it.first_time:%Y-%m-%d %H:%M}  {it.kind}: {it.source} -> "
            f"{it.destination}, port {it.destination_port}\n  {it.reason}"
        )
    if arguments.plot:
        display = IncidentDisplay(incidents, X).plot(n_incidents=arguments.top)
        display.figure_.savefig(arguments.plot)


if __name__ == "__main__":
    main()
