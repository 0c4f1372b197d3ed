"""The real flow tables, and their splits."""

from sklearn.model_selection import StratifiedShuffleSplit

from benchmarks._harness import data_dir
from sklearn_advnids.datasets import read_flows

FILES = {
    "UNSW partition": "UNSW_NB15_training-set.zip",
    "UNSW raw": "unsw_raw_random*.csv",
    "CICIDS2017": "cicids2017_ml_sample12k.csv",
}
SEEDS = range(3)


def load(name):
    """Read a data set, less UNSW-NB15's engineered columns."""
    flows = read_flows(sorted((data_dir() / "flows").glob(FILES[name])))
    engineered = [column for column in flows.data if column.startswith(("ct_", "is_"))]
    flows.data = flows.data.drop(columns=engineered)
    return flows


def split(flows, seed, splitter=StratifiedShuffleSplit):
    """Return the rows of a stratified 70/30 split."""
    cv = splitter(1, test_size=0.3, random_state=seed)
    return next(cv.split(flows.data, flows.target))
