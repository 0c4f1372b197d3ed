"""Attacks are found, and routine traffic is quiet."""

import numpy as np
import pandas as pd
import pytest

from sklearn_advnids import IncidentDetector
from sklearn_advnids.datasets import read_flows
from tests.incidents import office
from tests.incidents.office import PCS, H

LOCAL = ["192.0.2.0/24"]


def watch(history, X, **parameters):
    return (
        IncidentDetector(local_networks=LOCAL, **parameters)
        .fit(history)
        .find_incidents(X)
    )


def places(incidents, X, tag):
    """The places of the incidents with any flow of a tag, if they hold little else."""
    mine = (X["tag"] == tag).to_numpy()
    found = [at for at, rows in enumerate(incidents["rows"]) if mine[rows].any()]
    for rows in incidents["rows"][found]:
        assert mine[rows].sum() >= 0.9 * max(len(rows), mine.sum() / len(found))
    return found


@pytest.mark.parametrize(
    ("case", "attacks", "routine"),
    [
        ("new_sender", ["printer"], []),
        ("own_scanner", ["intruder"], ["scanner"]),
        ("slow_beacon", ["beacon"], ["ntp", "multicast"]),
        ("spread_beacon", ["beacon"], []),
        ("long_upload", ["upload"], []),
        ("rotating_ipv6", ["scan", "leak"], []),
        ("nightly_backup", ["leak"], ["backup"]),
        ("passive_ftp", [], ["ftp"]),
        ("update_day", ["leak"], ["update"]),
        ("sunday_training", [], []),
    ],
)
def test_cases(case, attacks, routine):
    history, X, *_ = getattr(office, case)(np.random.default_rng(2))
    incidents = watch(history, X)
    assert sorted(places(incidents, X, tag) for tag in attacks) == [
        [at] for at in range(len(attacks))
    ]
    assert [places(incidents, X, tag) for tag in routine] == [[]] * len(routine)
    assert len(incidents) <= 15


def test_a_roaming_ipv6_source_is_its_network():
    history, X, *_ = office.rotating_ipv6(np.random.default_rng(0))
    for local in LOCAL, [*LOCAL, "2001:db8::/32"]:
        detector = IncidentDetector(local_networks=local).fit(history)
        assert detector.find_incidents(X)["source"][0] == "2001:db8:bad:1::/64"


def test_an_intruder_in_the_history_is_still_found():
    r = np.random.default_rng(0)
    days = [office.join(k, office.day(r), office.beacon(r, 300)) for k in range(6)]
    assert places(watch(days[0], days[1]), days[1], "beacon") == [0]
    assert places(watch(pd.concat(days[:3]), days[3]), days[3], "beacon") == []
    week = pd.concat(days)
    assert places(
        IncidentDetector(local_networks=LOCAL).fit(week).incidents_, week, "beacon"
    ) == [0]


@pytest.mark.parametrize("n_hosts", [1, 60])
def test_decoys_push_no_attack_out(n_hosts):
    r = np.random.default_rng(0)
    targets = [f"192.0.2.{n}" for n in range(100, 250)]
    decoys = [
        office.probes(
            k * 600 + np.arange(150.0),
            f"192.0.2.{19 + k % n_hosts}",
            [f"203.0.113.{k}"] * 150 if k % 2 else targets,
            1000 + (np.arange(150) if k % 2 else k),
            "decoy",
        )
        for k in range(60)
    ]
    X = office.join(1, office.day(r), office.beacon(r, 1800), *decoys)
    assert places(watch(office.join(0, office.day(r)), X), X, "beacon")
    assert places(IncidentDetector(local_networks=LOCAL).fit(X).incidents_, X, "beacon")


def test_a_worm_does_not_excuse_itself():
    r = np.random.default_rng(0)
    targets = [f"192.0.2.{n}" for n in range(100, 250)]
    scans = [
        office.probes(9 * H + np.arange(150.0), pc, targets, 445, "worm")
        for pc in PCS[:4]
    ]
    X = office.join(1, office.day(r), *scans)
    assert len(places(watch(office.join(0, office.day(r)), X), X, "worm")) == 4


def test_a_botnet_is_one_incident():
    r = np.random.default_rng(0)
    bots = [office.beacon(r, 600).assign(source=pc) for pc in PCS[:12]]
    X = office.join(1, office.day(r), *bots)
    incidents = watch(office.join(0, office.day(r)), X)
    assert places(incidents, X, "beacon") == [0]
    assert incidents["reason"][0].startswith("every 10 min for 24 h")
    assert "from 12 hosts" in incidents["reason"][0]


def test_a_busy_conversation_stands_apart_from_other_new_peers():
    r = np.random.default_rng(0)
    calls = office.web(r, r.uniform(H, 1.5 * H, 300), PCS[0], "203.0.113.66", "calls")
    peers = [f"203.0.113.{k}" for k in range(10)]
    visits = office.web(r, r.uniform(H, 1.5 * H, 10), PCS[0], peers)
    X = office.join(1, office.day(r), calls, visits)
    worst = watch(office.join(0, office.day(r)), X).iloc[0]
    assert (worst["kind"], worst["n_flows"]) == ("many flows", 300)


@pytest.mark.parametrize("prefix", ["192.0.2.", "fd00::"])
def test_changing_addresses_and_steady_polling_are_quiet(prefix):
    r, days = np.random.default_rng(0), []
    for k in range(5):
        pcs = [f"{prefix}{n}" for n in r.choice(range(10, 250), 30, replace=False)]
        polls = [
            office.flows(
                np.arange(n, 24 * H, 20.0),
                "192.0.2.5",
                f"192.0.2.{n + 100}",
                "tcp",
                502,
                0.1,
                400,
                500 + 40 * n,
            )
            for n in range(15)
        ]
        days.append(office.join(k, office.day(r, pcs), *polls))
    detector = IncidentDetector(local_networks=[*LOCAL, "fd00::/8"])
    assert len(detector.fit(days[0]).incidents_) <= 15
    assert len(detector.find_incidents(days[1])) <= 15
    assert len(detector.fit(pd.concat(days[:4])).find_incidents(days[4])) <= 10


def test_a_flood_is_one_incident_at_its_target():
    r = np.random.default_rng(0)
    bots = r.choice([f"198.18.0.{n}" for n in range(200)], 20_000)
    flood = office.flows(
        r.uniform(9.8 * H, 10.3 * H, 20_000),
        bots,
        office.FILES,
        "tcp",
        80,
        0.1,
        500,
        900,
        "flood",
    )
    X = office.join(1, office.day(r), flood)
    incidents = watch(office.join(0, office.day(r)), X)
    assert places(incidents, X, "flood") == [0]
    assert incidents.loc[0, ["kind", "source", "destination", "n_peers"]].tolist() == [
        "flood",
        None,
        office.FILES,
        200,
    ]


def test_a_busy_scanner_is_not_taken_for_the_site():
    r = np.random.default_rng(0)
    scan = office.probes(np.arange(60_000.0), "203.0.113.9", office.FILES, 80, "scan")
    with pytest.warns(UserWarning, match="Set local_networks"):
        detector = IncidentDetector().fit(office.join(0, office.day(r, PCS[:5]), scan))
    assert "203.0.113.9" not in detector.local_networks_


def test_quiet_days_of_a_public_server(data_dir):
    logs = sorted(data_dir.glob("flows/zeek_conn_rita_day*"))
    days = [read_flows(log, features="common") for log in logs]
    first, *later = (flows.data.join(flows.edges) for flows in days)
    detector = IncidentDetector().fit(first)
    assert "64.225.56.201" in detector.local_networks_
    counts = [
        len(detector.incidents_),
        *(len(detector.find_incidents(X)) for X in later),
    ]
    assert 3 <= min(counts) <= max(counts) <= 15


@pytest.mark.parametrize("first_day", [1, 5])  # a Wednesday and a Sunday
def test_quiet_days_of_a_company(data_dir, first_day):
    X = pd.read_parquet(data_dir / "networks/itd2018.parquet")
    day = X["time"].dt.day
    detector = IncidentDetector().fit(X[day == first_day])
    assert max(len(detector.find_incidents(X[day == d])) for d in range(6, 14)) <= 15
