"""How a detector trained on one data set's common features does on the others.

    python -m benchmarks.transfer

Each data set is split in two at random. A detector is fitted on one first half and
scored on every second half: as it is, and after ``calibrate`` on the benign rows of
that data set's first half.
"""

import copy

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks._harness import data_dir, show
from sklearn_advnids import RobustFlowClassifier
from sklearn_advnids.adversarial import ThreatModel
from sklearn_advnids.datasets import read_flows

FILES = {
    "UNSW-NB15": "unsw_raw_random*",
    "CICIDS2017": "cicids2017_ml_sample12k.csv",
    "NF-ToN-IoT": "netflow_v2_ton_iot.csv.gz",
    "NF-CSE-2018": "netflow_v2_cse_cic_ids2018.csv.gz",
    "Zeek CTU": "zeek_conn_ctu_0*",
}
FALSE_ALARM_RATE = 0.05


def halves(pattern):
    """Return X and y of the first half, and of the second."""
    flows = read_flows(sorted(data_dir().glob(f"flows/{pattern}")), features="common")
    labelled = ~np.isnan(flows.target)
    X, y = flows.data[labelled], flows.target[labelled].astype(int)
    parts = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
    return parts[::2], parts[1::2]


def rates(model, X, y):
    alerts = model.predict(X) == 1
    return f"{alerts[y == 1].mean():.0%} / {alerts[y == 0].mean():.1%}"


def main():
    data = {name: halves(pattern) for name, pattern in FILES.items()}
    before, after = [], []
    for trained_on, (train, _) in data.items():
        model = RobustFlowClassifier(
            threat_model=ThreatModel.common(),
            false_alarm_rate=FALSE_ALARM_RATE,
            random_state=0,
        ).fit(*train)
        before.append({"trained on": trained_on})
        after.append({"trained on": trained_on})
        for name, ((X, y), test) in data.items():
            before[-1][name] = rates(model, *test)
            after[-1][name] = ""
            if name != trained_on:
                calibrated = copy.deepcopy(model).calibrate(X[y == 0])
                after[-1][name] = rates(calibrated, *test)
    show("Recall / false alarms, as trained", before)
    show("Recall / false alarms, after calibrate", after)


if __name__ == "__main__":
    main()
