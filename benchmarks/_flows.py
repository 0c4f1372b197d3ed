"""The real flow tables, and their splits."""

from sklearn.model_selection import StratifiedShuffleSplit

from benchmarks._harness import data_dir
from sklearn_advnids.datasets import read_flows

FILES = {
    "UNSW partition": "UNSW_NB15_training-set.zip",
    "UNSW raw": "unsw_raw_random*.csv",
    "CICIDS2017": "cicids2017_ml_sample12k.csv",
}
MORE_FILES = {
    "CICIDS2017, corrected": "cicids2017_corrected.csv.gz",
    "NetFlow ToN-IoT": "netflow_v2_ton_iot.csv.gz",
    "NetFlow CSE-CIC-IDS2018": "netflow_v2_cse_cic_ids2018.csv.gz",
    "Zeek CTU": "zeek_conn_ctu_0*.log.labeled.gz",
}
SEEDS = range(3)


def load(name):
    """Read a data set, less UNSW-NB15's engineered columns."""
    flows = read_flows(sorted((data_dir() / "flows").glob((FILES | MORE_FILES)[name])))
    engineered = [column for column in flows.data if column.startswith(("ct_", "is_"))]
    flows.data = flows.data.drop(columns=engineered)
    return flows


def split(flows, seed, splitter=StratifiedShuffleSplit):
    """Return the rows of a stratified 70/30 split."""
    cv = splitter(1, test_size=0.3, random_state=seed)
    return next(cv.split(flows.data, flows.target))
