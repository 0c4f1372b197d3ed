"""The presets against recordings of a real client and server.

sessions.pcap.gz has three exchanges, one for each server port. Each is made in ten ways
that draw the same reply: with other segment sizes, windows, TTLs and options, with
pauses, with padding, and ending in a reset.

replies.pcap.gz has TCP and UDP replies of 0 to 5,000 bytes, and a closed port. Its
clients also use IPv6, IP options and TCP Fast Open, and withhold acknowledgements.
"""

from pathlib import Path

import numpy as np
import pytest

from sklearn_advnids import RobustFlowClassifier, ThreatModel
from sklearn_advnids.datasets import read_flows


@pytest.fixture(scope="module", params=["native", "common"])
def metered(request):
    path = Path(__file__).with_name("sessions.pcap.gz")
    preset = ThreatModel.capture if request.param == "native" else ThreatModel.common
    return read_flows(path, features=request.param).data, preset()


def test_any_flow_is_a_valid_change_of_any_other_to_its_port(metered):
    X, threat_model = metered
    one, other = (X.iloc[rows.ravel()] for rows in np.indices((30, 30)))
    same_port = (
        one["destination_port"].to_numpy() == other["destination_port"].to_numpy()
    )
    assert same_port.sum() == 300
    assert (threat_model.is_valid(one, other) == same_port).all()


@pytest.mark.parametrize("features", ["native", "common"])
def test_replies_of_every_size(features):
    path = Path(__file__).with_name("replies.pcap.gz")
    X, native = read_flows(path, features=features).data, read_flows(path).data
    ports = X["destination_port"].to_numpy()
    one, other = np.nonzero(ports[:, None] == ports)
    assert len(one) == 5 * 19**2 + 16**2 + 5 * 6**2
    threat_model = ThreatModel.capture()
    if features == "common":
        # These columns don't show what was resent, and the floor allows for one copy.
        threat_model = ThreatModel.common()
        share = native["destination_resent_bytes"] / native["destination_payload_bytes"]
        covered = ~(share > 0.5).to_numpy()[one]
        assert covered.mean() > 0.95
        one, other = one[covered], other[covered]
    assert threat_model.is_valid(X.iloc[one], X.iloc[other]).all()
    assert not threat_model.is_valid(X, X.assign(destination_bytes=0)).any()


def test_replies_as_the_python_cicflowmeter_meters_them(data_dir):
    X = read_flows(data_dir / "metered/replies.python_cicflowmeter.csv.gz").data
    ours = read_flows(Path(__file__).with_name("replies.pcap.gz"))
    resent = ours.data.eval("2 * destination_resent_bytes > destination_payload_bytes")
    covered = ~X["source_port"].isin(ours.connections["source_port"][resent]).to_numpy()
    ports = X["destination_port"].to_numpy()
    one, other = np.nonzero((ports[:, None] == ports) & covered[:, None])
    assert len(one) == 1698
    assert ThreatModel.cicids2017().is_valid(X.iloc[one], X.iloc[other]).all()


@pytest.mark.parametrize("column", ["destination_packets", "destination_bytes"])
def test_losing_the_reply_is_not(metered, column):
    X, threat_model = metered
    assert not threat_model.is_valid(X, X.assign(**{column: 0})).any()


def test_every_metered_column_has_a_reason(metered):
    X, threat_model = metered
    assert set(X) == set(threat_model.reasons)


def test_a_certificate_for_one_way_covers_all_ten(metered):
    X, threat_model = metered
    y = X["destination_port"] == 8002
    X = X.assign(destination_port=80)  # so only the reply can tell the exchanges apart
    plain = np.resize([0, 10, 20], 300)
    model = RobustFlowClassifier(None, threat_model, random_state=0)
    model.fit(X.iloc[plain], y.iloc[plain])
    assert model.certified(X.iloc[[10]]).all()
    assert model.predict(X[y]).all()
