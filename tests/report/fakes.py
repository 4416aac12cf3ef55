"""Run folders with made-up figures, so that reports and sweeps are tested without training."""

import json

from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.provenance import Digests


def fake_results(config, accuracy=0.5, validation=0.5, classes=("a", "b"), values=("x", "y")):
    def figures(value):
        return {
            "accuracy": value,
            "conflicting_accuracy": None,
            "worst_class_accuracy": value,
            "worst_group_accuracy": value / 2,
        }

    groups = [
        {"class": name, "attribute": value, "count": 10, "accuracy": accuracy}
        for name in classes
        for value in values
    ]
    run = {key: config[key] for key in ("method", "bias", "model", "scale", "seed")}
    return {
        "run": {"data": config.data.name, "task": "a task", **run},
        "selection": {"rule": config.train.selection, "step": 1},
        "group_labels_used": [],
        "versions": {},
        "test": figures(accuracy),
        "validation": figures(validation),
        "stress": figures(0.2) | {"probe_accuracy": 0.9},
        "balanced_head": figures(0.6),
        "geometry": {"backbone": {"normalized_w_ibmi": 0.25}},
        "intervals": dict.fromkeys(("test", "validation", "stress", "balanced_head"), None),
        "groups": {"test": groups, "validation": groups},
        "data": {
            "classes": list(classes),
            "attribute_values": list(values),
            "counts": {"train": [[5] * len(values)] * len(classes)},
            "threshold": 0.1,
            "prevalence": 0.0,
            "biased_values": {},
        },
    }


def store_run(folder, config, results=None, fingerprint="f"):
    """Without results, the run is unfinished."""
    workdir = Folder(folder)
    with workdir.claim(config, Digests(*fingerprint.split())):
        if results:
            workdir.write("results.json", results)
    figures = {"train/weight_neutral": 0.5, "monitor/backbone/normalized_w_ibmi": 0.3}
    lines = (json.dumps({"step": step, **figures}) + "\n" for step in (10, 20))
    (folder / "metrics.jsonl").write_text("".join(lines))
