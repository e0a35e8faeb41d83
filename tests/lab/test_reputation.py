"""`defence.reputation` in whole runs."""

import re

import numpy as np
import pytest

from steadfed._report.runs import Run
from support.driver import Driver, rows
from support.experiments import interrupted, rounds, run_small

# Two in five attack, so many cohorts hold more than f.
OUTNUMBERED = {
    "rounds": 30,
    "evaluate_every": 30,
    "controls": False,
    "data.partition.clients": 9,
    "cohort.size": 7,
    "method.clip": 1,
    "defence": {"f": 2, "full_f": 6, "pre": ["nnm"], "reputation": True},
    "byzantine": [{"clients": 6, "knowledge": "all", "attack": {"kind": "ipm", "scale": 10}}],
}
SPARSE = {"compression": {"kind": "randk", "ratio": 0.3, "shared_mask": True}}
VARIANTS = {
    "momentum": {},
    "shared mask": SPARSE,
    "own masks": {"compression": {"kind": "randk", "ratio": 0.5}, "defence.aggregator": "geometric_median"},
    "marina": SPARSE | {"method": {"kind": "marina", "lr": 0.1, "p": 0.2, "clip": 0.5, "batch_size": 32}},
    "over the roster": {"defence.over": "roster", "defence.f": 6, "method.clip": None},
}


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    return run_small(tmp_path_factory.mktemp("held") / "run", OUTNUMBERED)


def test_it_holds_where_the_rule_alone_gives_way(held, tmp_path):
    alone = run_small(tmp_path, OUTNUMBERED | {"defence.reputation": False})
    assert alone.summary["train_loss"] > 1.2 * held.summary["train_loss"]
    assert not any(record["barred"] for record in rounds(alone.folder))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_attackers_are_barred_and_still_asked(tmp_path, variant):
    result = run_small(tmp_path, OUTNUMBERED | VARIANTS[variant])
    log, attackers = rounds(result.folder), set(result.summary["byzantine"])
    assert set(log[-1]["barred"]) == attackers
    assert attackers <= {name for record in log[-10:] for name in record["cohort"]}


def test_the_report_says_who_was_barred_and_when(held):
    log, run = rounds(held.folder), Run.read(held.folder, "run")
    for name in run.federation.names:
        found = [number for spell in run.barred.get(name, []) for number in spell]
        assert found == [record["round"] for record in log if name in record["barred"]]
    page, name = (held.folder / "report.html").read_text(), held.summary["byzantine"][0]
    assert re.search(rf"<bdi>{name}</bdi>((?!<tr>).)*\b{run.barred[name][-1][0]}–30\b", page, re.DOTALL)
    assert "evidence, not a verdict" in " ".join(page.split())


@pytest.mark.parametrize("variant", ["shared mask", "marina"])
def test_it_resumes_exactly(tmp_path, monkeypatch, variant):
    settings = OUTNUMBERED | VARIANTS[variant] | {"rounds": 24, "byzantine.0.attack": "sign_flip"}
    calm = run_small(tmp_path / "calm", settings)
    interrupted(tmp_path / "run", settings, monkeypatch, at=20)
    resumed = run_small(tmp_path / "run", settings, resume=True)
    barred = [record["barred"] for record in rounds(calm.folder)]
    assert any(barred[:19])
    assert [record["barred"] for record in rounds(resumed.folder)] == barred
    assert resumed.summary["weights_sha256"] == calm.summary["weights_sha256"]


def test_the_barred_do_not_count_while_replies_go_missing(tmp_path):
    names, settings = "abcdefghi", {"defence": {"f": 0, "aggregator": "mean", "reputation": True}}
    driver = Driver(tmp_path, settings, names)
    for number in range(20):
        sent = dict(zip(names, rows(number, 9, scale=0.3) + np.repeat([1, -1], [6, 3])[:, None], strict=True))
        del sent[names[number % 9]]
        for name, row in sent.items():
            driver.send(name, row)
        record = driver.round()
    assert record["barred"] == ["g", "h", "i"]
    np.testing.assert_allclose(driver.g, np.mean([row for name, row in sent.items() if name < "g"], axis=0), rtol=1e-5)


@pytest.mark.parametrize(("reputation", "expected"), [(True, [0.6, 0.2, 0.2, 0.2]), (False, [10, 0, 0, 0])])
def test_the_opening_round_is_clipped(tmp_path, reputation, expected):
    """Each reply, at twice the median; or without a reputation the aggregate, at ten times."""
    driver = Driver(tmp_path, {"method.clip": 1, "defence": {"f": 0, "aggregator": "mean", "reputation": reputation}})
    assert driver.round([*np.eye(4), [1e6, 0, 0, 0]])["kind"] == "opening"
    np.testing.assert_allclose(driver.g, expected, atol=1e-4)


def test_a_cohort_that_liars_take_over_cannot_lengthen_the_step(tmp_path):
    """They strike in the last round alone, so nothing is known against them; and nothing is clipped."""
    strike = {"kind": "sleeper", "after": 9, "strike": {"kind": "ipm", "scale": 1000}}
    settings = OUTNUMBERED | {"rounds": 10, "cohort.size": None, "method.clip": None, "model.head": "shared"}
    settings |= {"byzantine": [{"clients": 6, "knowledge": "all", "attack": strike}]}
    loss = [run_small(tmp_path / str(on), settings | {"defence.reputation": on}).summary["train_loss"] for on in (1, 0)]
    assert 10 * loss[0] < loss[1]
