"""Whether one-way records pair into the right flows, and what that costs.

python -m benchmarks.pairing agreement  # nfdump's records beside our meter's flows
python -m benchmarks.pairing speed      # a synthetic office, as AWS and nfdump log it
"""

import io
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl

from benchmarks._harness import best_seconds, data_dir, show
from sklearn_advnids.datasets import Layout, make_network_log, read_flows

COUNTS = ["source_packets", "destination_packets", "source_bytes", "destination_bytes"]
NAMES = "source destination source_port destination_port protocol source_packets"
NAMES += " source_bytes time end"
COLUMNS = {
    "AWS": "srcaddr dstaddr srcport dstport protocol packets bytes start end",
    "nfdump": "sa da sp dp pr ipkt ibyt ts te",
}
run = partial(subprocess.run, capture_output=True)


def counted(flows):
    table = flows.data.join(flows.edges)[["source", "destination_port", *COUNTS]]
    return Counter(table.itertuples(index=False, name=None))


def agreement():
    warnings.simplefilter("ignore")
    n_paired, n_equal = Counter(), Counter()
    for capture in sorted(data_dir().glob("metered/*.pcap*")):
        ours = counted(read_flows(capture, features="common"))
        with tempfile.TemporaryDirectory() as folder:
            run(["nfpcapd", "-r", capture, "-w", folder, "-e", "1800,300"])
            for form in ("csv", "json"):
                text = run(["nfdump", "-R", folder, "-o", form]).stdout
                if b"No matching flows" not in text:
                    theirs = counted(read_flows(io.BytesIO(text), features="common"))
                    n_paired[form] += theirs.total()
                    n_equal[form] += (theirs & ours).total()
    rows = [{"form": x, "flows": n_paired[x], "equal": n_equal[x]} for x in n_paired]
    show("Paired flows that equal our meter's", rows)


def aws_records(flows):
    """Return a record for each way of each flow, in the order in which they end."""
    start = pl.col("time").dt.epoch("s")
    table = pl.from_pandas(flows.data.join(flows.edges)).with_columns(
        source_port=pl.int_range(pl.len()) % 28_000 + 32_768,
        protocol=pl.when(protocol="tcp").then(6).otherwise(17),
        end=start + pl.col("duration").ceil().cast(int),
        time=start,
    )
    ways = [
        table.select(
            version=2,
            **{"account-id": 123456789010, "interface-id": pl.lit("eni-1235b8ca1234")},
            srcaddr=pl.col(sender).cast(str),
            dstaddr=pl.col(receiver).cast(str),
            srcport=pl.col(f"{sender}_port").cast(int),
            dstport=pl.col(f"{receiver}_port").cast(int),
            protocol="protocol",
            packets=pl.col(f"{sender}_packets").cast(int),
            bytes=pl.col(f"{sender}_bytes").cast(int),
            start="time",
            end="end",
            **{"action": pl.lit("ACCEPT"), "log-status": pl.lit("OK")},
        )
        for sender, receiver in [("destination", "source"), ("source", "destination")]
    ]
    return pl.concat(ways).filter(pl.col("packets") > 0).sort("end")


def as_nfdump(records):
    """Put the records into the 48 columns of a real row of ``nfdump -o csv``."""
    sample = data_dir() / "metered/sessions.nfdump.csv.gz"
    row = pd.read_csv(sample, dtype=str, nrows=1).iloc[0].drop("td")
    names = dict(zip(COLUMNS["nfdump"].split(), COLUMNS["AWS"].split(), strict=True))
    cells = {name: pl.lit(cell) for name, cell in row.items()} | names
    for name in ("ts", "te"):
        cells[name] = pl.from_epoch(names[name]).dt.strftime("%Y-%m-%d %H:%M:%S")
    return records.select(**cells)


def speed():
    flows, rows = make_network_log(1, 1000, random_state=0), []
    records = aws_records(flows)
    for name, table in {"AWS": records, "nfdump": as_nfdump(records)}.items():
        columns = dict(zip(NAMES.split(), COLUMNS[name].split(), strict=True))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            table.write_csv(path, separator=" " if name == "AWS" else ",")
            plain, paired = (
                partial(read_flows, path, layout=Layout(columns, one_way=one_way))
                for one_way in (False, True)
            )
            rows.append(
                {
                    "layout": name,
                    "recovered": (counted(read_flows(path)) & counted(flows)).total(),
                    "unpaired, s": best_seconds(plain),
                    "paired, s": best_seconds(paired),
                }
            )
    show(f"{len(records):,} records of {len(flows.data):,} flows", rows)


if __name__ == "__main__":
    {"agreement": agreement, "speed": speed}[sys.argv[1]]()
