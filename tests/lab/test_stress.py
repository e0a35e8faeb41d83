import json
import re

import pytest

from steadfed import InputError
from steadfed._cli import app
from steadfed._run import load_setup
from steadfed._stress import findings, grid
from steadfed._trials import Outcome
from steadfed_core.metrics import Mse
from support.commands import command
from support.experiments import read_csv, run_small, small, write_yaml

IPM = "{kind: ipm, scale: 1000}"

GRID = ("--attacks", f"{IPM},mimic", "--shares", "0.15,50%", "--device", "cpu", "--out", "out")


def test_it_finds_the_worst_case_and_gates_on_it(tmp_path):
    settings = {"rounds": 40, "defence.f": 2, "model.head": "shared", "model.loss": "cross_entropy"}
    file = write_yaml(tmp_path / "e.yaml", small(settings | {"controls": True}))
    hostile = "=1+1<script>document.title='ran'</script>"
    arguments = (
        "stress",
        file,
        *GRID,
        "--jobs",
        1,
        "--seeds",
        2,
        "--defences",
        f'nnm+median,{{name: "{hostile}", aggregator: mean}}',
    )
    said = command(tmp_path, *arguments)
    assert "22/22" in said
    assert "nnm+median does not cover 50% attackers" in said
    assert "does not cover 15%" not in said
    cells, worst = read_csv(tmp_path / "out/results.csv"), read_csv(tmp_path / "out/worst.csv")
    assert {row["defence"]: row["breaks_at"] for row in worst} == {"nnm+median": "0.5", f"'{hostile}": "0.15"}
    assert {row["worst_attack"] for row in worst} == {"ipm scale=1000"}
    assert {row["share"]: row["attackers"] for row in cells} == {"0.0": "0", "0.15": "1", "0.5": "5"}
    assert json.loads((tmp_path / "out/summary.json").read_text())["local_only"] > 0.8
    assert 0.05 < json.loads((tmp_path / "out/summary.json").read_text())["constant"] < 0.15  # of ten digits

    (cell,) = [
        c
        for c in cells
        if [c[k] for k in ("defence", "attack", "share", "seed")] == ["nnm+median", "mimic", "0.15", "1"]
    ]
    same = {"seed": 1, "defence.pre": ["nnm"], "defence.aggregator": "median"}
    same["byzantine"] = [{"clients": 1, "knowledge": "all", "attack": "mimic"}]
    assert float(cell["mean"]) == run_small(tmp_path / "run", settings | same).summary["metric"]["mean"]

    assert "never overwritten" in command(tmp_path, *arguments, status=2)
    assert "changed settings: rounds" in command(tmp_path, *arguments, "--resume", "--set", "rounds=41", status=2)
    assert "does not reach 0.5" in command(tmp_path, *arguments, "--resume", "--fail-below", 0.5, status=1)
    page = (tmp_path / "out/heatmap.html").read_text()
    assert "<script>" not in page
    assert page.index("Worst case") < page.index("&lt;script&gt;") < page.index("Every attack")
    narrow = (
        "stress",
        file,
        "--attacks",
        IPM,
        "--shares",
        0.15,
        "--defences",
        "nnm+median",
        "--out",
        "out",
        "--resume",
    )
    assert "3 already done" in command(tmp_path, *narrow, "--fail-below", 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--attacks", "minmax"], "Did you mean min_max"),
        (["--attacks", "{kind: ipm"], "not valid YAML"),
        (["--attacks", "silent", "--transport", "inprocess"], "need a network"),
        (["--defences", "nnm+crum"], "Did you mean krum"),
        (["--defences", "bulyan"], "bulyan with no attackers.*needs at least 7"),
        (["--defences", "{name: a, f: 1},{name: a, f: 0}"], "two different entries named a"),
        (["--shares", "20"], "0.2 or 20%"),
        (["--shares", "0"], "nothing would attack"),
        (["--seeds", "many"], "a count such as 3"),
        (["--knowledge", "some"], "knowledge is 'some'"),
        (["--fail-below", "90"], "from 0 to 1"),
        (["--fail-above", "0.9"], "higher is better. Gate it with --fail-below"),
    ],
)
def test_bad_choices_are_refused_before_anything_is_written(tmp_path, arguments, message):
    file = write_yaml(tmp_path / "e.yaml", small())
    with pytest.raises(InputError, match=message):
        app(["stress", str(file), "--out", str(tmp_path / "out"), *arguments], standalone_mode=False)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("overrides", "roster", "cohort"),
    [
        ({"cohort.size": 6}, 8, 8),
        ({"cohort.size": 4}, 8, 4),
        ({"cohort.groups": {"default": 3, "guests": 1}, "byzantine.0.group": "guests"}, 7, 5),
    ],
)
def test_a_share_changes_the_attackers_but_not_the_kind_of_cohort(overrides, roster, cohort):
    setup = load_setup(small({"byzantine": [{"clients": 1, "attack": "ipm"}]} | overrides), {})
    calm, attacked = grid.build(setup, grid.Choices(["alie"], ["all"], ["file"], [0.4], [0]))
    federation = load_setup(attacked.experiment, {}).federation
    assert (len(federation.names), federation.usual_stage().size, calm.attackers) == (roster, cohort, 0)


@pytest.mark.parametrize(
    ("overrides", "share", "advice"),
    [
        ({}, 0.15, None),
        ({}, 0.3, "2 of the 7 in a cohort attack on average, but defence.f is 1. .* add --defences '{f: 2}'."),
        ({}, 0.5, "No setting covers half"),
        ({"cohort.size": 4}, 0.3, None),
        ({"cohort.size": 4, "method.clip": 1}, 0.3, "^2 of the 7 in a full round .* add --defences '{full_f: 2}'."),
        ({"cohort.size": 4, "method.clip": 1, "defence.full_f": 2}, 0.3, None),
        ({"cohort.size": 3, "defence.over": "roster", "defence.full_f": 2}, 0.3, None),
    ],
)
def test_a_share_beyond_f_or_full_f_is_named_with_the_fix(overrides, share, advice):
    calm, attacked = grid.build(
        load_setup(small(overrides), {}), grid.Choices(["ipm"], ["all"], ["file"], [share], [0])
    )
    assert calm.shortfall is None
    assert attacked.shortfall is None if advice is None else re.search(advice, attacked.shortfall)


def test_a_defence_sized_for_the_largest_share_is_lowered_where_clients_are_too_few():
    setup = load_setup(small(), {})
    cells = grid.build(setup, grid.Choices(["ipm"], ["all"], [{"f": 4}], [0.3, 0.45], [0]))
    assert [(cell.attackers, cell.experiment["defence"]["f"]) for cell in cells] == [(0, 2), (2, 3), (4, 4)]
    with pytest.raises(InputError, match=r"45% attackers.*needs at least 11"):
        grid.build(setup, grid.Choices(["ipm"], ["all"], [{"f": 5}], [0.3, 0.45], [0]))


def test_for_an_error_the_worst_case_is_the_highest_and_one_diverged_seed_is_worse_still():
    means = {("none", 0.0): [100, 100], ("a", 0.1): [104, 104], ("b", 0.1): [90, 90], ("a", 0.2): [104, 108]}

    def finding():
        cases = [(*key, seed, mean) for key, pair in means.items() for seed, mean in enumerate(pair)]
        cells = [grid.Cell("d", share, attack, "all", seed, 1, {}, False) for attack, share, seed, _ in cases]
        return findings.find(cells, [Outcome(mean=case[-1], diverged=not case[-1]) for case in cases], Mse(), 0.05)[0]

    assert (finding().worst.mean, finding().worst.attack, finding().breaks_at) == (106, "a", 0.2)
    means["b", 0.1] = [90, None]
    assert (finding().worst.text, finding().worst.attack, finding().breaks_at) == ("diverged", "b", 0.1)
