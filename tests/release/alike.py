"""Compares today's results with stored ones, which another CPU may have rounded differently."""

import csv
import json

import numpy as np
import pytest
import safetensors.numpy

from release.surface import file_keys, lost

RELATIVE, ABSOLUTE = 1e-4, 2e-5


def near(value):
    """Numbers may differ by rounding, also in a list or a mapping. All else must be equal."""
    if isinstance(value, dict):
        return {key: near(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(near, value))
    return pytest.approx(value, RELATIVE, ABSOLUTE) if isinstance(value, float) else value


def assert_same_tensors(found, expected):
    tensors = safetensors.numpy.load_file(found)
    for name, values in safetensors.numpy.load_file(expected).items():
        np.testing.assert_allclose(tensors[name], values, RELATIVE, ABSOLUTE, err_msg=f"{found} {name}")


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_same_run(found, expected):
    """The same rounds, weights and scores, in files that have all the keys that they had."""
    assert not lost(file_keys(expected), file_keys(found))
    assert_same_tensors(found / "model.safetensors", expected / "model.safetensors")
    for new, old in zip(read_lines(found / "rounds.jsonl"), read_lines(expected / "rounds.jsonl"), strict=True):
        for key in ("round", "kind", "cohort", "missing", "rejected", "failed", "radius"):
            assert new[key] == near(old[key]), old["round"]
    new, old = (json.loads((folder / "summary.json").read_text()) for folder in (found, expected))
    assert new["metric"]["per_client"] == near(old["metric"]["per_client"])
    assert new["train_loss"] == near(old["train_loss"])


def read_columns(path):
    """Of a CSV file, with numbers as numbers."""

    def cell(text):
        try:
            return float(text)
        except ValueError:
            return text

    with path.open(encoding="utf-8-sig", newline="") as file:
        return {name: list(map(cell, cells)) for name, *cells in zip(*csv.reader(file), strict=True)}


def assert_same_predictions(found, expected):
    columns = read_columns(found)
    for name, cells in read_columns(expected).items():
        assert columns[name] == near(cells), name
