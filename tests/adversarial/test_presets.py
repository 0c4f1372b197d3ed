from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sklearn_advnids import EvasionSearch, RobustFlowClassifier, ThreatModel
from sklearn_advnids.datasets import make_flows, read_flows

# Each sensor's protocol, reply packets and reply bytes, and what it counts of headers.
SENSORS = {
    "unsw_nb15": ("proto", "dpkts", "dbytes", lambda ip: ip),
    "cicids2017": (
        "protocol",
        "total_backward_packets",
        "total_length_of_bwd_packets",
        lambda ip: max(46 - ip, 0),
    ),
    "zeek": ("proto", "resp_pkts", "resp_ip_bytes", lambda ip: ip),
    "suricata": (
        "proto",
        "pkts_toclient",
        "bytes_toclient",
        lambda ip: max(ip + 18, 60),
    ),
    "netflow": ("protocol", "out_pkts", "out_bytes", lambda ip: ip),
    "common": ("protocol", "destination_packets", "destination_bytes", lambda ip: ip),
    "capture": ("protocol", "destination_packets", "destination_bytes", lambda ip: ip),
}
clients = st.fixed_dictionaries(
    {
        "segment": st.integers(48, 65000),
        "options": st.sampled_from([0, 12, 40]),
        "acks": st.integers(0, 200),
        "resent": st.floats(0, 1),
    }
)


def reply(sensor, data, segment, options, acks, resent):
    """Return the row that a sensor writes for one way of drawing ``data`` bytes."""
    protocol, packets, size, overhead = SENSORS[sensor]
    # UNSW-NB15 has its own count of what was resent, and every packet twice.
    resent = 0 if sensor == "unsw_nb15" else int(resent * data)
    n_packets = 1 + acks + -(-(data + resent) // segment)
    n_bytes = data + resent + n_packets * overhead(40 + options)
    row = {protocol: "tcp", packets: n_packets, size: n_bytes}
    return pd.DataFrame([row | {"dloss": 0, "destination_resent_bytes": resent}])


@given(st.integers(0, 10**6), clients, clients)
def test_any_way_of_drawing_a_reply_is_a_valid_change_of_any_other(data, one, other):
    for sensor, (protocol, packets, size, _) in SENSORS.items():
        model, X = getattr(ThreatModel, sensor)(), reply(sensor, data, **one)
        assert model.is_valid(X, reply(sensor, data, **other)).all(), sensor
        assert not model.is_valid(X, X.assign(**{packets: 0, size: 0})).any()
        assert not model.is_valid(X, X.assign(**{protocol: "udp"})).any()


@given(st.integers(0, 10**6), clients, clients, st.floats(1e-5, 100))
def test_the_python_cicflowmeter_counts_frames_and_seconds(data, one, other, seconds):
    def metered(client, duration):
        row = reply("suricata", data, **client).iloc[:, :3]
        row.columns = SENSORS["cicids2017"][:3]
        return row.assign(total_fwd_packets=3, flow_duration=duration).eval("""
            flow_packets_s = (3 + total_backward_packets) / flow_duration
            fwd_packets_s = 3 / flow_duration
        """)

    changed = metered(other, seconds)
    assert ThreatModel.cicids2017().is_valid(metered(one, 0.5), changed).all()


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("increase_only", [False, True])
def test_a_preset_frees_what_it_does_not_know(sensor, increase_only):
    model = getattr(ThreatModel, sensor)(increase_only=increase_only)
    assert repr(model).startswith(f"ThreatModel.{sensor}(")
    assert bool(model.increase_only) == increase_only
    unknown = [
        "renamed",
        "destination_ports_10s",
        "pair_regularity",
        "source_flows_10s",
    ]
    X = reply(sensor, 5000, 1460, 0, 0, 0).assign(**dict.fromkeys(unknown, 1.0))
    audit = model.audit(X)
    assert set(audit.loc[unknown, "rule"]) == {"free"}
    assert audit["rule"].tolist()[:3] == ["fixed", "at_least", "at_least"]
    assert all(reason.endswith(".") for reason in audit["reason"])


def test_a_preset_can_be_widened():
    preset, X = ThreatModel.unsw_nb15(), make_flows(20, random_state=0).data
    wider = replace(preset, fixed=[name for name in preset.fixed if name != "dttl"])
    assert wider.audit(X).loc["dttl", "rule"] == "free"
    both = replace(preset, increase_only=["dpkts"], free=[*preset.free, "dmean"])
    assert both.is_valid(X, preset.repair(X, X.assign(dpkts=1))).all()


def test_a_free_column_may_come_as_text():
    X = pd.DataFrame({"proto": "tcp", "sttl": ["0x40", "0xff"], "ct_ftp_cmd": " "})
    assert ThreatModel.unsw_nb15().is_valid(X, X[::-1]).all()


def test_a_fractional_ratio_does_not_look_scaled():
    packets = np.arange(1, 41)
    X = pd.DataFrame({"protocol": 6, "total_fwd_packets": packets})
    X = X.assign(total_backward_packets=41, down_up_ratio=41 / packets)
    model = RobustFlowClassifier(None, ThreatModel.cicids2017(), 0.5).fit(
        X, packets > 30
    )
    assert EvasionSearch(model, model.threat_model).search(X[35:]).evaded.all()


@pytest.mark.parametrize("column", ["sttl", "sbytes", "spkts", "dur", "sloss", "sport"])
def test_unsw_preset_moves_either_way_unless_asked(column):
    X = make_flows(300, random_state=0).data.query(f"{column} > 1 and sbytes > 30")
    lower = X.assign(**{column: X[column] - 1})
    assert_array_equal(ThreatModel.unsw_nb15().repair(X, lower)[column], lower[column])
    additive = ThreatModel.unsw_nb15(increase_only=True).repair(X, lower)
    assert additive.equals(X) == (column not in ("sttl", "sport"))


def test_presets_know_the_names_in_the_published_files():
    raw = pd.DataFrame({"sbytes": [100], "Spkts": 2, "smeansz": 50, "Sintpkt": 1.0})
    changed = raw.assign(sbytes=200, smeansz=100, Sintpkt=3.0)
    assert ThreatModel.unsw_nb15().is_valid(raw, changed).all()
    cic = pd.DataFrame({" Flow Duration": [5], "Flow Bytes/s": 1.0})
    assert ThreatModel.cicids2017().is_valid(cic, cic * 2).all()


@pytest.mark.parametrize(
    ("file", "preset", "duration"),
    [
        ("UNSW_NB15_training-set.zip", ThreatModel.unsw_nb15, "dur"),
        ("cicids2017_ml_sample12k.csv", ThreatModel.cicids2017, "flow_duration"),
    ],
)
def test_preset_formulas_describe_real_flows(data_dir, file, preset, duration):
    X = read_flows(data_dir / "flows" / file).data.query(f"{duration} > 0")
    model = preset()
    settable = [column for column in model.free if column in X.select_dtypes("number")]
    recomputed = model.repair(X.assign(**dict.fromkeys(settable, -5.0)), X)
    for column in X.columns.intersection(list(model.derived)):
        close = np.isclose(recomputed[column], X[column], rtol=0.02)
        assert close.mean() > 0.97, column
