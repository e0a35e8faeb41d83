"""What `init` chooses for learning, from each site's own figures."""

import numpy as np
import pytest
import yaml

import steadfed
from steadfed._experiment.draft import draft


def drafted(folder, make, sites=5, rows=200, classes=None):
    """`make(x, rng, site)` gives the target, and may blank cells of x."""
    rng = np.random.default_rng(0)
    (folder / "data").mkdir(parents=True)
    for site in range(sites):
        x = rng.normal(size=(rows, 2))
        y = make(x, rng, site)
        lines = [f"{a:.3f},{b:.3f},{label}".replace("nan", "") for (a, b), label in zip(x, y, strict=True)]
        (folder / f"data/{site}.csv").write_text("\n".join(["a,b,y", *lines]))
    (folder / "e.yaml").write_text(draft(folder / "data", "y", None, None, classes, folder / "e.yaml"))
    return yaml.safe_load((folder / "e.yaml").read_text())


def churn(x, rng, _site):
    return np.where(rng.random(len(x)) < 1 / (1 + np.exp(4 - 2 * x[:, 0])), "churn", "stay")


def test_a_rare_class_is_the_positive_one_and_is_found_with_calibrated_probabilities(tmp_path):
    settings = drafted(tmp_path, churn, sites=3, rows=1000)
    assert settings["data"]["classes"] == ["stay", "churn"]
    assert (settings["metrics"][0], settings["model"]["loss"]) == ("auroc", "cross_entropy")
    summary = steadfed.run(
        tmp_path / "e.yaml", transport="inprocess", out=tmp_path / "run", overrides={"rounds": 80}
    ).summary
    assert summary["metrics"]["recall"]["mean"] > 0.3
    assert summary["metrics"]["brier"]["mean"] < 0.85 * summary["constant"]["brier"]["mean"]


def test_merged_classes_are_reordered_too(tmp_path):
    settings = drafted(tmp_path, churn, classes={"gone": ["churn"], "kept": ["stay"]})
    assert list(settings["data"]["classes"]) == ["kept", "gone"]


def test_one_odd_site_does_not_make_a_class_rare(tmp_path):
    settings = drafted(tmp_path, lambda x, _, site: np.where((x[:, 0] > 0) & (site > 1), "a", "b"))
    assert (settings["metrics"][0], settings["data"]["classes"]) == ("accuracy", ["a", "b"])
    assert "threshold" not in settings["model"]


@pytest.mark.parametrize(("cuts", "headline"), [([-0.4, 0.4], "accuracy"), ([0, 2], "balanced_accuracy")])
def test_the_headline_for_several_classes(tmp_path, cuts, headline):
    settings = drafted(tmp_path, lambda x, *_: np.searchsorted(cuts, x[:, 0]))
    assert settings["metrics"][0] == headline
    assert "threshold" not in settings["model"]


def test_the_penalty_follows_the_noise(tmp_path):
    def l2(noise):
        settings = drafted(tmp_path / str(noise), lambda x, rng, _: x[:, 0] + noise * rng.normal(size=len(x)))
        return settings["model"]["l2"]

    assert l2(3) / l2(1 / 3) == pytest.approx(0.9 / 0.1, rel=0.25)  # the shares of the variance that are noise


@pytest.mark.parametrize("regression", [False, True])
def test_among_few_rows_missing_values_get_an_input_only_if_they_tell(tmp_path, regression):
    def make(x, rng, site):
        y = rng.normal(size=len(x)) + 2 * (site == 0)
        x[(y > 0.5) & (rng.random(len(x)) < 0.5), 0] = np.nan
        x[(rng.random(len(x)) < 0.2) | (site == 0), 1] = np.nan  # tells which site it is, and no more
        return y if regression else (y > 0.5).astype(int)

    assert drafted(tmp_path, make)["data"]["columns"] == {"a": {"kind": "number", "missing": True}, "b": "number"}


@pytest.mark.parametrize("sites", [3, 5, 20])
def test_the_chosen_defence_holds_where_the_mean_does_not(tmp_path, sites):
    drafted(tmp_path, lambda x, *_: x[:, 0], sites=sites, rows=50)
    attackers = [{"clients": round(sites / 4), "knowledge": "all", "attack": {"kind": "ipm", "scale": 100}}]

    def r2(name, changes):
        overrides = {"rounds": 40, "evaluate_every": 40, "byzantine": attackers} | changes
        result = steadfed.run(tmp_path / "e.yaml", transport="inprocess", out=tmp_path / name, overrides=overrides)
        return result.summary["train_loss"], result.summary["metrics"]["r2"]["mean"]

    (loss, held), (undefended, _) = r2("held", {}), r2("plain", {"defence": {"aggregator": "mean"}})
    assert held > 0.9
    assert undefended > 3 * loss


@pytest.mark.parametrize(("sites", "is_on"), [(64, False), (65, True)])
def test_a_reputation_is_kept_among_many_sites(tmp_path, sites, is_on):
    assert drafted(tmp_path, lambda x, *_: x[:, 0], sites, rows=6)["defence"].get("reputation", False) is is_on
