"""Regenerate the tables and plots of Wong et al., beside the published numbers.

python examples/payload_paper.py                         # synthetic traffic
python examples/payload_paper.py FILE... --plots FOLDER  # Payload-Byte CSVs

docs/papers.md says where this departs from "Uncertainty-Quantified, Robust Deep
Learning for Network Intrusion Detection", and why.
"""

import argparse
from pathlib import Path
from string import digits

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, train_test_split

from sklearn_advnids import (
    HMCBayesianClassifier,
    MannWhitneyOODDetector,
    NeuralClassifier,
)
from sklearn_advnids.datasets import make_payloads, read_payloads
from sklearn_advnids.metrics import certainty_score, nids_report
from sklearn_advnids.ood import certainty_outcomes, certainty_tests
from sklearn_advnids.plotting import CertaintyDisplay

# D is deterministic and S is stochastic, that is Bayesian.
MODELS = {
    "D FcNN": NeuralClassifier("fcnn"),
    "S FcNN": HMCBayesianClassifier("fcnn", weights="all"),
    "D 1dCNN": NeuralClassifier("cnn1d"),
    "S 1dCNN": HMCBayesianClassifier("cnn1d", weights="last_layer"),
}
MAX_POOL_ROWS = 2000  # of the test rows, whose draws one packet is compared with

# As published, with a column for each of MODELS.
METRICS = [
    "accuracy",
    "binary_accuracy",
    "misclassified_positive_rate",
    "false_omission_rate",
    "binary_f1",
    "competence",
]
TABLE_1 = {
    "cicids": [
        [0.776, 0.729, 0.174, 0.688],
        [0.920, 0.981, 0.920, 0.932],
        [0.182, 0.339, 0.181, 0.463],
        [0.446, 0.035, 0.441, 0.172],
        [0.957, 0.987, 0.957, 0.954],
        [0.577, 0.507, 0.580, 0.391],
    ],
    "unsw": [
        [0.804, 0.700, 0.188, 0.636],
        [0.984, 0.941, 0.979, 0.902],
        [0.258, 0.326, 0.260, 0.362],
        [0.039, 0.158, 0.025, 0.256],
        [0.999, 0.959, 0.986, 0.930],
        [0.649, 0.503, 0.619, 0.369],
    ],
}
TABLE_3 = {
    "cicids": [
        [0.996, 0.966, 0.437, 0.945],
        [0.907, 0.979, 0.901, 0.980],
        [0.210, 0.032, 0.229, 0.092],
        [0.153, 0.015, 0.444, 0.014],
        [0.950, 0.978, 0.976, 0.975],
        [0.981, 0.899, 0.987, 0.805],
    ],
    "unsw": [
        [0.805, 0.698, 0.213, 0.698],
        [0.986, 0.967, 0.973, 0.967],
        [0.260, 0.212, 0.264, 0.299],
        [0.010, 0.041, 0.075, 0.094],
        [0.990, 0.984, 0.982, 0.982],
        [0.685, 0.550, 0.680, 0.250],
    ],
}
TABLE_4 = {  # by the last word of the class
    "slowloris": [1, 0, 1, 0.031],
    "xss": [0.521, 0.051, 0.005, np.nan],
    "goldeneye": [0, 0.457, 0.021, 0.760],
    "slowhttptest": [0.980, np.nan, 0.003, 0.020],
    "heartbleed": [np.nan, np.nan, np.nan, 0.292],
    "hulk": [0, 0.022, 0, 0.037],
}
TABLE_5 = (
    "all TP 0.710, BENIGN TP 0.035, FTP-Patator TP 0.047 and FP 1, "
    "Infiltration TP 0.891, SSH-Patator TP 0.024"
)
DETECTED = {("S FcNN", "paper", 0.05): 0.891, ("S FcNN", "paper", 0.001): 0.869}


def show(title, table):
    text = table.to_string(float_format="{:.3f}".format, na_rep="-")
    print(f"\n{title}\n{text}", flush=True)


def beside(ours, paper):
    """Follow each model's column with the published one."""
    paper = pd.DataFrame.from_dict(paper, orient="index", columns=list(MODELS))
    return pd.DataFrame(
        {
            (model, source): table.get(model, pd.Series()).reindex(ours.index)
            for model in MODELS
            for source, table in (("ours", ours), ("paper", paper))
        }
    )


def name_codes(paths, targets):
    """Name integer labels after files such as chunkDoS Hulk0.csv, if they pair off."""
    if any(target.dtype.kind != "i" for target in targets):
        return {}
    pairs = {
        (str(code), path.name.partition(".")[0].removeprefix("chunk").rstrip(digits))
        for path, target in zip(paths, targets, strict=True)
        for code in np.unique(target)
    }
    names = dict(sorted(pairs, key=lambda pair: int(pair[0])))
    return names if len(set(names.values())) == len(pairs) == len(names) else {}


def read(paths):
    """Return the bytes, the labels as text, and the names found for integer labels."""
    parts = [read_payloads(path) for path in paths]
    for path, part in zip(paths, parts, strict=True):
        if part.target is None:
            raise ValueError(f"{path} has no labels; label_payloads can give it some")
        for reason, count in part.skipped.items():
            print(f"Skipped {count:,} in {path}: {reason}")
    names = name_codes(paths, [part.target for part in parts])
    y = [names.get(label, label) for part in parts for label in map(str, part.target)]
    X = np.concatenate([part.data for part in parts])
    return X, np.array(y, dtype=object), names


def choose_classes(y, names, args):
    """Return the benign class and those to hold out."""
    classes = sorted(set(y))
    benign = [c for c in classes if c.lower() in ("benign", "normal", "0")]
    benign = [names.get(c, c) for c in args.benign or benign]
    held_out = [c for c in classes if "dos" in c.lower()]
    held_out = [names.get(c, c) for c in args.hold_out or held_out]
    if len(benign) != 1 or benign[0] not in classes:
        raise ValueError(f"give --benign one of the classes {classes}")
    attacks = sorted(set(classes) - set(benign))
    if not held_out or not set(held_out) < set(attacks):
        raise ValueError(f"give --hold-out some, not all, of the attacks {attacks}")
    return benign[0], held_out


def fit_models(X, y, options):
    models = {}
    for name, model in MODELS.items():
        print(f"Fitting {name} on {len(y):,} packets", flush=True)
        models[name] = clone(model).set_params(random_state=0, **options).fit(X, y)
    return models


def show_scores(title, models, X, y, benign, paper):
    reports = {}
    for name, model in models.items():
        proba, labels = model.predict_proba(X), model.classes_
        predicted = labels[proba.argmax(axis=1)]
        reports[name] = nids_report(
            y, predicted, proba, labels=labels, benign_label=benign
        )
    ours = pd.DataFrame(reports).loc[[*METRICS, "detection_rate", "false_alarm_rate"]]
    table = beside(ours, dict(zip(METRICS, paper, strict=True)))
    show(f"{title}, on {len(y):,} test packets", table)


def show_certainty_tests(models, X, y):
    ours = pd.DataFrame(
        {
            name: certainty_tests(model, X, y).set_index("predicted")["p_value"]
            for name, model in models.items()
        }
    )
    words = {label: label.lower().rpartition(" ")[2] for label in ours.index}
    paper = {label: TABLE_4[word] for label, word in words.items() if word in TABLE_4}
    show(
        "Tables 2 and 4: p-values that true positives are no surer than false ones, by "
        "predicted class\n(ours is - where a class lacks either kind)",
        beside(ours.rename_axis(None), paper),
    )


def show_detection(models, X, y, X_novel):
    """Each half of the known packets is the reference for judging the other."""
    results = {}
    for name in ("S FcNN", "S 1dCNN"):
        for rule, alpha in (("paper", 0.05), ("paper", 0.001), ("calibrated", 0.05)):
            detector = MannWhitneyOODDetector(
                FrozenEstimator(models[name]), alpha, rule, 0, calibration_size=0.5
            )
            novel, known = [], []
            for reference, test in KFold(2).split(X):
                detector.fit(X[reference], y[reference])
                novel.extend(detector.predict(X_novel) == -1)
                known.extend(detector.predict(X[test]) == -1)
            results[name, f"rule={rule!r}", f"alpha={alpha}"] = {
                "detected": np.mean(novel),
                "paper": DETECTED.get((name, rule, alpha), np.nan),
                "false alarms": np.mean(known),
            }
    show(
        f"Flagged as novel, of {len(X_novel):,} held-out and {len(X):,} known packets",
        pd.DataFrame(results).T,
    )


def draw_outcomes(model, X, y):
    """Return the table of certainty_outcomes, with a row for each posterior draw."""
    proba = model.predict_proba_samples(X)
    predicted = model.classes_[proba.argmax(axis=2)]
    codes = np.where(np.isin(y, model.classes_), predicted != y, 2)
    outcomes = ["true positive", "false positive", "novel"]
    return pd.DataFrame(
        {
            "predicted": predicted.ravel(),
            "certainty": certainty_score(proba).ravel(),
            "outcome": pd.Categorical.from_codes(codes.ravel(), outcomes),
        }
    )


def show_one_packet(known, packet, label):
    """Compare a packet's draws with the known packets', overall and by class."""
    results = {}
    for name, draws in [("all", packet), *packet.groupby("predicted")]:
        pool = known if name == "all" else known[known["predicted"] == name]
        results[name] = {"draws": len(draws)} | {
            outcome: mannwhitneyu(draws["certainty"], rows["certainty"]).pvalue
            for outcome, rows in pool.groupby("outcome", observed=True)
        }
    show(
        f"Table 5: p-values of one held-out {label} packet under S FcNN, by the class "
        f"that its draws predict\n(paper, for DoS GoldenEye: {TABLE_5})",
        pd.DataFrame.from_dict(results, orient="index"),
    )


def save_plot(path, outcomes, classes, ylabel="Predicted class"):
    """Draw a panel of box plots for each named table of outcomes."""
    from matplotlib.figure import Figure

    shape = (2, 2) if len(outcomes) > 1 else (1, 1)
    size = (6.5 * shape[1], (1.4 + 0.6 * len(classes)) * shape[0])
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(*shape, squeeze=False).flat
    for ax, (name, table) in zip(axes, outcomes.items(), strict=True):
        present = {"all", *table["predicted"]}
        shown = [label for label in classes if label in present] or ["all"]
        CertaintyDisplay(table, name=name).plot(ax, classes=shown)
        ax.set_ylabel(ylabel)
    figure.savefig(path, dpi=100)
    print(f"Saved {path}")


def save_overall(path, title, models, X, y):
    """Draw a row of box plots for each model."""
    outcomes = pd.concat(
        certainty_outcomes(model, X, y).assign(predicted=name)
        for name, model in models.items()
    )
    save_plot(path, {title: outcomes.reset_index()}, list(models), ylabel=None)


def baseline(X, y, is_test, benign, held_out, args):
    models = fit_models(X[~is_test], y[~is_test], args.options)
    X, y = X[is_test], y[is_test]
    paper = TABLE_1[args.compare_with]
    show_scores("Table 1: all classes", models, X, y, benign, paper)
    show_certainty_tests(models, X, y)
    if args.plots:
        save_overall(args.plots / "figure-2.png", "All classes", models, X, y)
        outcomes = {name: certainty_outcomes(m, X, y) for name, m in models.items()}
        save_plot(args.plots / "figure-3.png", outcomes, [benign, *held_out])


def experiment(X, y, is_test, benign, held_out, args):
    novel = np.isin(y, held_out)
    train, test = ~novel & ~is_test, ~novel & is_test
    models = fit_models(X[train], y[train], args.options)
    paper = TABLE_3[args.compare_with]
    show_scores("Table 3: known classes", models, X[test], y[test], benign, paper)
    show_detection(models, X[test], y[test], X[novel])

    label = next((c for c in held_out if "goldeneye" in c.lower()), held_out[0])
    one, pool = np.flatnonzero(y == label)[:1], np.flatnonzero(test)[:MAX_POOL_ROWS]
    known = draw_outcomes(models["S FcNN"], X[pool], y[pool])
    packet = draw_outcomes(models["S FcNN"], X[one], y[one])
    show_one_packet(known, packet, label)
    if args.plots:
        draws = pd.concat([known, packet], ignore_index=True)
        title = f"Draws of S FcNN; novel is one {label} packet"
        classes = ["all", *sorted(set(packet["predicted"]))]
        save_plot(args.plots / "figure-4.png", {title: draws}, classes)
        path = args.plots / "held-out.png"
        save_overall(path, "With classes held out", models, X[~train], y[~train])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="Payload-Byte tables")
    add("--plots", type=Path, metavar="FOLDER", help="save figures (needs matplotlib)")
    add("--hold-out", nargs="+", metavar="CLASS", help="default: all with DoS in them")
    add("--benign", nargs=1, metavar="CLASS", help="default: benign, normal or 0")
    add("--compare-with", choices=TABLE_1, default="cicids", help="default: cicids")
    add("--device", default="cpu", help="cpu (default) or cuda")
    args = parser.parse_args()
    args.options = {"device": args.device, "verbose": bool(args.files)}
    try:
        if args.files:
            X, y, names = read(args.files)
            print(f"{len(y):,} packets.")
        else:
            packets = make_payloads(600, n_bytes=64, random_state=0)
            X, y, names = packets.data, packets.target, {}
            args.options |= {"max_epochs": 30, "learning_rate": 0.01}
            print(f"{len(y):,} synthetic packets (scores say nothing of real ones).")
        benign, held_out = choose_classes(y, names, args)
        if args.plots:
            import matplotlib  # noqa: F401 (to fail now, not after the fits)

            args.plots.mkdir(parents=True, exist_ok=True)
    except (ImportError, OSError, ValueError) as error:
        parser.error(str(error))
    if names:
        print("Named after their files:", ", ".join(map("=".join, names.items())))
    print(f"Benign: {benign}. Held out from table 3 on: {', '.join(held_out)}.")
    print(f"The paper's tables 1 and 3 are those for {args.compare_with.upper()}.\n")

    stratify = y if pd.Series(y).value_counts().min() > 1 else None
    train, test = train_test_split(
        np.arange(len(y)), test_size=0.3, stratify=stratify, random_state=0
    )
    shuffled = np.concatenate([test, train])
    X, y, is_test = X[shuffled], y[shuffled], np.arange(len(y)) < len(test)
    baseline(X, y, is_test, benign, held_out, args)
    print()
    experiment(X, y, is_test, benign, held_out, args)


if __name__ == "__main__":
    main()
