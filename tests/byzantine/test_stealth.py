"""The attacks that are meant to outlast a defence with a memory, as the coordinator receives them."""

import numpy as np
import pytest

from steadfed._run import load_setup
from steadfed_server.rounds import advance
from support.experiments import rounds as records
from support.experiments import run_small, small

HONEST = {"kind": "scaling", "scale": 1}
FIVE_HONEST = slice(0, 5)
ATTACKERS = slice(5, None)


@pytest.fixture
def heard(tmp_path_factory, monkeypatch):
    """Runs five honest clients and some attackers. Gives every round's replies, and the model that they were for."""
    original = advance.advance

    def run(attack, count=3, knowledge="all", **overrides):
        replies, models = [], []

        def watch(federation, state, given, *rest):
            replies.append(given.vectors.double().numpy().copy())
            models.append(state.x.double().numpy().copy())
            return original(federation, state, given, *rest)

        monkeypatch.setattr(advance, "advance", watch)
        attackers = [{"clients": count, "knowledge": knowledge, "attack": attack}]
        run_small(tmp_path_factory.mktemp("run"), {"rounds": 1, "byzantine": attackers} | overrides)
        return np.array(replies), np.array(models)

    return run


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def strikes(heard, attack, rounds):
    """For each attacker, the rounds in which it sent its strike of zeros."""
    replies, _ = heard(attack | {"strike": {"kind": "scaling", "scale": 0}}, count=2, rounds=rounds)
    return [list(1 + np.flatnonzero(~replies[:, row].any(axis=1))) for row in (5, 6)]


@pytest.mark.parametrize(("after", "awake"), [(0.7, [8, 9, 10]), (8, [9, 10])])
def test_a_sleeper_wakes_after_a_share_of_the_run_or_a_round(heard, after, awake):
    assert strikes(heard, {"kind": "sleeper", "after": after}, 10) == [awake, awake]


def test_on_off_ends_the_run_on_a_burst_and_its_shifts_take_turns(heard):
    attack = {"kind": "on_off", "period": 6, "duty": 1 / 3}
    assert strikes(heard, attack, 10) == [[3, 4, 9, 10]] * 2
    assert sorted(strikes(heard, attack | {"shifts": 2}, 10)) == [[1, 6, 7], [3, 4, 9, 10]]


def test_hidden_attackers_agree_only_as_far_as_their_cosine_makes_them(heard):
    (calm,), _ = heard(HONEST)
    (replies,), _ = heard({"kind": "hidden", "strike": "ipm", "cosine": 0.4})
    theirs = unit(replies[ATTACKERS])
    np.testing.assert_allclose(theirs @ unit(-replies[FIVE_HONEST].mean(0)), 0.4, rtol=1e-4)
    np.testing.assert_allclose((theirs @ theirs.T)[np.triu_indices(3, 1)], 0.4**2, atol=0.08)
    np.testing.assert_allclose(np.linalg.norm(replies, axis=1), np.linalg.norm(calm, axis=1), rtol=1e-5)


def test_a_drift_beside_an_honest_vector_keeps_its_direction(heard):
    (calm,), _ = heard(HONEST)
    attack = {"kind": "hidden", "strike": {"kind": "drift", "direction": "biases"}, "behind": "honest", "cosine": 0.3}
    replies, _ = heard(attack, rounds=3)
    biases = unit(np.r_[np.zeros(64 * 16), np.ones(16)])
    np.testing.assert_allclose(unit(replies[:, ATTACKERS]) @ biases, 0.3, rtol=1e-4)
    assert ((unit(replies[0]) * unit(calm)).sum(axis=1) > 0.9).all()


def test_lookalike_keeps_every_inner_product_and_still_pushes(heard):
    (calm,), _ = heard(HONEST)
    (replies,), _ = heard({"kind": "lookalike", "strike": {"kind": "drift", "direction": "biases"}})
    gram = calm @ calm.T
    np.testing.assert_allclose(replies @ replies.T, gram, atol=1e-5 * gram.max())
    along = [unit(rows[ATTACKERS].sum(0))[-16:].sum() / 4 for rows in (calm, replies)]
    assert abs(along[0]) < 0.1 < 0.5 < along[1]


def test_camps_share_out_their_strikes(heard):
    (replies,), _ = heard({"kind": "camps", "strikes": [{"kind": "ipm", "scale": 1}, {"kind": "ipm", "scale": 3}]}, 4)
    mean = replies[FIVE_HONEST].mean(0)
    assert sorted(replies[ATTACKERS] @ mean / (mean @ mean)) == pytest.approx([-3, -3, -1, -1], rel=1e-4)


def test_a_plug_in_is_found_however_deep_it_lies():
    attack = {
        "kind": "sleeper",
        "strike": {"kind": "camps", "strikes": ["ipm", {"kind": "hidden", "strike": "torch:add"}]},
    }
    setup = load_setup(small({"byzantine": [{"clients": 1, "attack": attack}]}), {})
    assert [plugin.name for plugin in setup.experiment.plugins] == ["torch:add"]


def test_poisoned_fl_follows_its_formula_without_any_honest_vector(heard):
    replies, models = heard("poisoned_fl", count=1, knowledge="own", rounds=4)
    sent, steps = replies[:, 5], -np.diff(models, axis=0) / 0.2
    signs = np.sign(sent.sum(0))
    assert 0.4 < (signs > 0).mean() < 0.6
    for last, step, now in zip(sent, steps, sent[1:], strict=False):
        length = np.linalg.norm(step)
        np.testing.assert_allclose(now, 8 * length * signs * unit(abs(step - length * unit(last))), atol=1e-3 * length)


@pytest.mark.parametrize(("aggregator", "scale"), [("mean", 8), ("krum", 8 * 0.7**2)])
def test_poisoned_fl_lowers_its_scale_only_while_it_is_filtered_out(heard, aggregator, scale):
    attack = {"kind": "poisoned_fl", "patience": 3}
    replies, models = heard(attack, count=1, rounds=8, defence={"f": 1, "aggregator": aggregator})
    step = (models[-2] - models[-1]) / 0.2
    assert np.linalg.norm(replies[-1, 5]) / np.linalg.norm(step) == pytest.approx(scale, rel=1e-2)


def watched(folder, attack, rounds=24):
    """Runs eight honest clients and five attackers under the reputation. Gives who was ever barred, and who attacks."""
    attackers = [{"clients": 5, "knowledge": "all", "attack": attack}]
    settings = {"rounds": rounds, "data.partition.clients": 8, "defence.reputation": True, "byzantine": attackers}
    result = run_small(folder, settings | {"defence.f": 5, "method.beta": 0})
    return {name for record in records(folder) for name in record["barred"]}, set(result.summary["byzantine"])


def test_evade_pushes_harder_than_lookalike_and_is_not_barred_where_its_strike_is(tmp_path, heard):
    strike, pushes = {"kind": "drift", "direction": "biases"}, {}
    barred, attackers = watched(tmp_path / "plain", strike, rounds=9)
    assert barred == attackers
    assert watched(tmp_path / "evade", {"kind": "evade", "strike": strike})[0] == set()
    for kind in ("lookalike", "evade"):
        replies, _ = heard({"kind": kind, "strike": strike}, rounds=12, **{"defence.reputation": True})
        pushes[kind] = unit(replies[:, ATTACKERS])[..., -16:].sum(axis=-1).mean() / 4
    assert pushes["evade"] > pushes["lookalike"] + 0.03


@pytest.mark.parametrize(("turn", "sign"), [("against", -1), ("toward", 1)])
def test_frame_turns_on_its_victim_and_keeps_its_length(heard, turn, sign):
    (calm,), _ = heard(HONEST)
    (replies,), _ = heard({"kind": "frame", "victims": 1, "turn": turn}, **{"defence.reputation": True})
    np.testing.assert_allclose(unit(replies[ATTACKERS]) @ unit(replies[0]), sign, rtol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(replies, axis=1), np.linalg.norm(calm, axis=1), rtol=1e-5)
