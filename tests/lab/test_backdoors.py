"""What a site can do about a backdoor by itself."""

import pytest

from steadfed import InputError
from steadfed._run import load_setup
from support.experiments import regression_file, run_small, small

ATTACK = {"kind": "optimised_backdoor", "target": 7, "size": 3}
ATTACKED = {"rounds": 60, "evaluate_every": 60, "defence.f": 0, "byzantine": [{"clients": 2, "attack": ATTACK}]}


@pytest.fixture(scope="module")
def exposed(tmp_path_factory):
    return run_small(tmp_path_factory.mktemp("run"), ATTACKED).summary


def test_an_optimised_trigger_passes_private_heads_and_gains_from_poisoning(tmp_path, exposed):
    unpoisoned = run_small(
        tmp_path, ATTACKED | {"byzantine": [{"clients": 2, "attack": ATTACK | {"boost": 0}}]}
    ).summary
    assert unpoisoned["backdoor"]["success_rate"] < 0.2 < 0.6 < exposed["backdoor"]["success_rate"]
    assert exposed["backdoor"]["without_trigger"] < 0.1 < 0.8 < exposed["metric"]["mean"]


@pytest.mark.parametrize(("key", "gain"), [("inoculate", 0.05), ("safety_net", 0.5)])
def test_a_site_weakens_a_backdoor_by_itself(tmp_path, exposed, key, gain):
    found = run_small(tmp_path, ATTACKED | {f"model.{key}": True}).summary
    assert found["backdoor"]["success_rate"] < exposed["backdoor"]["success_rate"] - gain
    assert found["metric"]["mean"] > exposed["metric"]["mean"] - 0.03
    assert (found["weights_sha256"] == exposed["weights_sha256"]) == (key == "inoculate")


def test_inoculation_is_refused_where_it_cannot_work(tmp_path):
    regression_file(tmp_path / "rows.npz")
    (tmp_path / "rows.csv").write_text("a,y\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(40)))
    dealt = {"partition": {"kind": "iid", "clients": 3}}
    for changes, words in [
        ({"model.head": "shrink"}, "wholly a site's own"),
        ({"data": dealt | {"kind": "arrays", "path": tmp_path / "rows.npz", "task": "regression"}}, "needs classes"),
        (
            {"data": dealt | {"kind": "table", "path": tmp_path / "rows.csv", "task": "classification", "target": "y"}},
            "is for images",
        ),
    ]:
        with pytest.raises(InputError, match=words):
            load_setup(small(changes), {"model.inoculate": True})


@pytest.mark.parametrize(("attack", "words"), [({"offset": 8}, "Use 0 to 7"), ({"target": "cat"}, "cat is no class")])
def test_a_trigger_that_does_not_fit_is_refused_inside_another_attack_too(attack, words):
    with pytest.raises(InputError, match=words):
        load_setup(small(), {"byzantine": [{"clients": 1, "attack": {"kind": "sleeper", "strike": ATTACK | attack}}]})
