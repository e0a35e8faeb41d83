"""Whole private runs: what they report, what they combine with, and what a kill or a spent budget does to them."""

import json
import sqlite3

import pytest

from steadfed import InputError
from steadfed_core.settings import privacy
from support.commands import command
from support.experiments import interrupted, rounds, run_small, small, write_yaml

PRIVATE = {
    "model": {"backbone": "identity", "head": "shrink", "loss": "cross_entropy"},
    "method": {"kind": "momentum", "lr": 2.0, "beta": 0.5, "batch_size": 1000},
    "privacy": {"epsilon": 8},
}
COMBINED = PRIVATE | {
    "rounds": 12,
    "method.clip": 2,
    "cohort.size": 5,
    "compression": {"kind": "randk", "ratio": 0.5, "shared_mask": True},
    "defence": {"f": 1, "aggregator": "caf", "reputation": True},
    "byzantine": [{"clients": 1, "knowledge": "all", "attack": "ipm"}],
}


def charged(site):
    with sqlite3.connect(site / "privacy.sqlite") as book:
        return book.execute("SELECT COUNT(*) FROM answers WHERE kind = 'gradient'").fetchone()[0]


def test_every_report_says_what_was_spent(tmp_path):
    write_yaml(tmp_path / "e.yaml", small(PRIVATE))
    printed = command(tmp_path, "run", "e.yaml", "--out", "run", "--transport", "inprocess")
    summary, site = json.loads((tmp_path / "run/summary.json").read_text()), tmp_path / "run/sites/client-00"
    for text in (printed, *((folder / "report.html").read_text() for folder in (tmp_path / "run", site))):
        assert "spent at most ε = 8 (δ = 1e-05)" in text
        assert "This run was a rehearsal" in text
    assert 7.9 < summary["privacy"]["epsilon"] <= 8
    assert summary["privacy"]["per_client"][site.name]["steps"] == charged(site) == 6
    own = json.loads((site / "summary.json").read_text())["metrics"]["accuracy"]
    assert summary["metric"]["per_client"][site.name] == own
    for line in (tmp_path / "run/evaluations.jsonl").read_text().splitlines():
        heard = json.loads(line)
        assert not heard["train_loss"]
        assert not heard["constant"]["accuracy"]
        assert heard["metric"][site.name] != own


def test_a_sites_own_head_is_free_and_pays(tmp_path):
    skewed = PRIVATE | {"privacy.epsilon": 1}
    own, common = (run_small(tmp_path / head, skewed | {"model.head": head}).summary for head in ("shrink", "shared"))
    assert own["privacy"]["epsilon"] == pytest.approx(common["privacy"]["epsilon"], abs=0.01)
    assert own["metric"]["mean"] > common["metric"]["mean"] + 0.1


def test_sampled_clipped_compressed_and_screened_it_resumes_for_nothing(tmp_path, monkeypatch):
    whole = run_small(tmp_path / "whole", COMBINED).summary
    interrupted(tmp_path / "cut", COMBINED, monkeypatch)
    resumed = run_small(tmp_path / "cut", COMBINED, resume=True).summary
    assert (resumed["weights_sha256"], resumed["privacy"]) == (whole["weights_sha256"], whole["privacy"])
    assert (whole["failed_rounds"], whole["metric"]["mean"] > 0.8) == (0, True)
    for name in whole["metric"]["per_client"]:
        asked = sum(name in record["cohort"] for record in rounds(tmp_path / "whole"))
        assert charged(tmp_path / "cut/sites" / name) == asked == whole["privacy"]["per_client"][name]["steps"]
    assert min(each["epsilon"] for each in whole["privacy"]["per_client"].values()) < 7.8


@pytest.mark.parametrize("attack", ["label_flip", "optimised_backdoor"])
def test_an_attacker_with_rows_of_its_own_can_take_part(tmp_path, attack):
    attackers = [{"clients": 1, "knowledge": "all", "attack": attack}]
    assert run_small(tmp_path / "run", PRIVATE | {"rounds": 2, "byzantine": attackers}).summary["failed_rounds"] == 0


def test_a_run_ends_with_a_model_when_its_sites_run_out(tmp_path, monkeypatch):
    monkeypatch.setattr(privacy, "_most_rounds", lambda _federation: 3)
    summary = run_small(tmp_path / "run", PRIVATE).summary
    assert (summary["failed_rounds"], summary["privacy"]["epsilon"] <= 8) == (3, True)
    assert set(rounds(tmp_path / "run")[-1]["rejected"].values()) == {"spent"}
    assert summary["metric"]["mean"] > 0.8


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model.backbone": "mlp", "model.head": "ridge", "model.loss": "squared"}, "Set model.head to shrink"),
        ({"model.backbone": {"kind": "mlp", "site_means": True}}, "site_means feeds the mean"),
        ({"model.class_weights": "balanced"}, "follow from a site's own labels"),
        ({"method": {"kind": "marina", "lr": 0.1, "p": 0.3}}, "Set method.kind to momentum"),
        ({"rounds": 10**6}, "the most is 100000"),
    ],
    ids=str,
)
def test_what_no_noise_would_cover_is_refused_with_the_reason(tmp_path, changes, reason):
    with pytest.raises(InputError, match=reason):
        run_small(tmp_path / "run", PRIVATE | changes)


def test_plan_foretells_the_noise_and_names_a_site_that_is_too_small(tmp_path):
    write_yaml(tmp_path / "e.yaml", small(PRIVATE))
    foretold = json.loads(command(tmp_path, "plan", "e.yaml", "--json"))["privacy"]["per_client"]
    for name, spent in run_small(tmp_path / "run", PRIVATE).summary["privacy"]["per_client"].items():
        assert foretold[name]["noise_multiplier"] == pytest.approx(spent["noise_multiplier"], rel=0.05)
    assert "1 of 2 sites are too small" in command(tmp_path, "plan", "e.yaml", "--rows", 20, "--rows", 1000)
