"""Shortened recipes on the real data sets. docs/results.md has the whole ones."""

import numpy as np
import pytest

from tests.tiny_runs import read_log, read_results, start_main

pytestmark = pytest.mark.slow


def run(workdir, *flags):
    process = start_main(flags, workdir)
    output, message = process.communicate()
    assert process.returncode == 0, message
    assert "orbax" not in message  # It logs dozens of lines a checkpoint at absl's default level.
    return output


def test_lff_starves_neutral_examples_and_did_repairs_it(tmp_path, real_data):
    run(
        tmp_path,
        "--config=cmnist_did:scale=small",
        f"--config.data.dir={real_data('mnist')}",
        "--config.sweep.method=lff,lff+did",
        "--config.train.steps=500",
        "--noconfig.stress.enabled",
    )
    lff, did = (tmp_path / f"{method}-hmlp-mlp-seed0" for method in ("lff", "lff+did"))
    assert (
        read_log(did)[-1]["train/weight_neutral"] > 1.5 * read_log(lff)[-1]["train/weight_neutral"]
    )
    assert read_results(did)["auxiliary"]["follows_attribute"] > 0.9
    conflicting = [read_results(folder)["test"]["conflicting_accuracy"] for folder in (lff, did)]
    assert conflicting[1] > max(conflicting[0], 0.8)


def test_celeba_bfr_learns_hair_colour_and_prints_its_stress_test(tmp_path, real_data):
    output = run(
        tmp_path,
        "--config=configs/celeba_bfr.py:scale=small",
        f"--config.data.dir={real_data('celeba')}",
        "--config.data.image_size=24",
        "--config.train.steps=150",
        "--verbose",
    )
    results = read_results(tmp_path)
    assert "Fresh biased head" in output
    assert results["test"]["balanced_accuracy"] > 0.75
    assert results["data"]["biased_values"] == {"Male": "not Blond_Hair"}
    assert np.all([record["train/bfr_active"] == 1 for record in read_log(tmp_path)])
