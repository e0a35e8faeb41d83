"""Whatever a coordinator asks, a private site gives no more than its account was charged for."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from steadfed_core import scaling
from steadfed_core.errors import InputError, ProtocolError, RunError
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_worker.consent.desk import Desk
from steadfed_worker.learning.client import Client
from steadfed_worker.privacy.account import ACCOUNT, Account, BudgetSpentError
from steadfed_worker.privacy.record import Record
from steadfed_worker.privacy.terms import Release
from steadfed_worker.site import Consent
from support.private_sites import ask, client, rows_file, vector

WIDE = {"model.backbone": {"kind": "mlp", "widths": [400]}}  # enough weights to measure the noise on
STANDARDISED = {"schema.standardize": True}


def steps(folder, run="run"):
    account = Account(folder / run / ACCOUNT)
    return account.given(account.find(run)).get(Release.GRADIENT, 0)


def deviation(site):
    terms = site.gate.terms
    return terms.shares[Release.GRADIENT].multiplier * site.plan.privacy.clip / terms.expected_batch


def test_gradients_carry_the_noise_that_is_reported(tmp_path):
    site = client(tmp_path, WIDE | {"privacy.clip": 2})
    assert np.std(vector(ask(site, 1)) - vector(ask(site, 2))) == pytest.approx(2**0.5 * deviation(site), rel=0.05)
    told = ask(site, 2, pb.FINAL).head.score.spent
    assert (told.steps, told.noise_multiplier) == (2, site.gate.terms.shares[Release.GRADIENT].multiplier)


def test_batches_are_drawn_row_by_row(tmp_path, monkeypatch):
    site, sizes = client(tmp_path, {"method.batch_size": 40, "rounds": 100}, secret=b"fixed"), []
    clipper = site.gate._clipper
    monkeypatch.setattr(site.gate, "_clipper", lambda rows, *rest: sizes.append(len(rows)) or clipper(rows, *rest))
    for number in range(1, 101):
        ask(site, number)
    rows, rate = len(site.gate.rows[0]), site.gate.terms.sample_rate
    assert np.mean(sizes) == pytest.approx(rows * rate, rel=0.05)
    assert np.var(sizes) == pytest.approx(rows * rate * (1 - rate), rel=0.35)


def test_a_replay_is_free_and_the_same_even_after_a_restart(tmp_path):
    first = vector(ask(client(tmp_path)))
    again = client(tmp_path)
    assert all(np.array_equal(first, vector(ask(again))) for _ in range(6))
    assert steps(tmp_path) == 1


@pytest.mark.parametrize("change", ["model", "scaling"])
def test_an_altered_task_gets_fresh_noise_and_is_charged(tmp_path, change):
    site = client(tmp_path, WIDE | STANDARDISED)

    def reply(nudge):
        scale = scaling.pack(np.tile([[nudge * (change == "scaling")], [1.0]], 7))
        return vector(ask(site, x=nudge * (change == "model"), front=scale, scaling=True))

    assert np.std(reply(0.0) - reply(1e-9)) == pytest.approx(2**0.5 * deviation(site), rel=0.05)
    assert steps(tmp_path) == 2


def test_other_masks_only_show_more_of_the_one_charged_gradient(tmp_path):
    site = client(tmp_path, {"compression": {"kind": "randk", "ratio": 0.5}})
    seen = {float(value) for seed in range(1, 30) for value in vector(ask(site, mask_seed=seed))}
    assert (len(seen), steps(tmp_path)) == (site.resources.shared.d, 1)


def test_it_stops_when_the_budget_is_spent_however_often_it_restarts(tmp_path):
    replies = [ask(client(tmp_path), 1, x=attempt) for attempt in range(7)]
    assert [(each.head.spent, len(each.payload) > 0) for each in replies] == [(False, True)] * 4 + [(True, False)] * 3
    assert ask(client(tmp_path, {"rounds": 50}), 5).head.spent


def test_each_local_step_is_charged(tmp_path):
    site = client(tmp_path, {"method.local_steps": 3})
    ask(site)
    assert (steps(tmp_path), site.plan.privacy.steps) == (3, 12)


def test_an_answer_that_comes_out_otherwise_is_drawn_and_charged_anew(tmp_path):
    site = client(tmp_path)
    account, entry = site.gate._account, site.gate._entry
    first, second = (
        account.release(entry, Release.GRADIENT, "same", lambda chance, error=error: chance.normal(3) + error)
        for error in (0, 1e-9)
    )
    assert np.abs(first - second).max() > 0.01
    assert steps(tmp_path) == 2


def test_nothing_is_sent_if_it_cannot_be_charged(tmp_path, monkeypatch):
    site, connect = client(tmp_path), sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, *a, **k: connect(f"file:{path}?mode=ro", *a, uri=True, **k))
    with pytest.raises(RunError, match="cannot charge"):
        ask(site)


def test_a_score_is_one_noisy_metric_whatever_the_site_itself_measures(tmp_path, monkeypatch):
    evaluate = Client.evaluate

    def with_more(self, task, point):
        (reply := evaluate(self, task, point)).head.score.others["later"] = 1.0
        return reply

    monkeypatch.setattr(Client, "evaluate", with_more)
    site = client(tmp_path, {"metrics": ["accuracy", "auroc"]}, secret=b"fixed")
    score = ask(site, 4, pb.FINAL).head.score
    assert [field.name for field, _ in score.ListFields()] == ["metric", "spent"]
    right = score.metric * len(site.gate.rows[1])
    assert abs(right - round(right)) > 1e-6
    # The common head is all zeros here. The site's own is fitted for free, and is not what the coordinator hears of.
    assert score.metric < 0.75 < 0.9 < Record.read(tmp_path / "run").metrics["accuracy"]


def test_scores_run_out_too(tmp_path):
    site = client(tmp_path)
    for kind in (pb.EVALUATE, pb.FINAL):
        assert [ask(site, 2, kind, x).head.score.HasField("metric") for x in (0, 1, 0)] == [True, False, True]


@pytest.mark.parametrize("x", [float("nan"), 1e38])
def test_an_absurd_model_gets_an_ordinary_reply(tmp_path, x):
    site = client(tmp_path, WIDE)
    assert np.isfinite(ask(site, 4, pb.FINAL, x).head.score.metric)
    if np.isfinite(x):
        assert np.std(vector(ask(site, x=x))) == pytest.approx(deviation(site), rel=0.05)


def test_a_failure_of_the_sites_own_fit_does_not_show(tmp_path, monkeypatch):
    monkeypatch.setattr(Client, "evaluate", lambda *_: 1 / 0)
    assert ask(client(tmp_path), 4, pb.FINAL).head.score.HasField("metric")


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("fraction", [0, 0.999])
@pytest.mark.parametrize("net", [False, True])
def test_a_site_with_no_rows_on_one_side_answers_like_any_other(tmp_path, count, fraction, net):
    changes = {"schema.test_fraction": fraction, "metrics": ["auroc"], "model.safety_net": net}
    site = client(tmp_path, changes, data=rows_file(tmp_path / "few.npz", count), secret=b"fixed")
    assert np.isfinite(vector(ask(site))).all()
    assert ask(site, 4, pb.FINAL).head.score.HasField("metric")


def test_summaries_are_noisy_checked_and_counted(tmp_path):
    site = client(tmp_path, STANDARDISED, data=rows_file(tmp_path / "one.npz", 1))

    def summary(*ranges):
        return site.work(Task(pb.Task(kind=pb.SUMMARY), [scaling.pack(np.tile(np.c_[ranges], 6))] if ranges else []))

    shares = np.frombuffer(summary().payload, "<f8").reshape(6, -1)
    assert shares[:, :-1].std() == pytest.approx(shares[0, -1], rel=0.2)
    assert shares[0, -1] * site.gate.terms.rows > 10  # in rows
    with pytest.raises(ProtocolError):
        summary([1.0, 1.0])
    assert [summary([-1.0, high]).head.spent for high in (1.0, 2.0, 1.0)] == [False, True, False]


@pytest.mark.parametrize("kind", [pb.FULL, pb.KIND_UNSPECIFIED, 99])
def test_a_kind_of_task_that_the_gate_does_not_know_is_refused(tmp_path, kind):
    with pytest.raises(ProtocolError):
        ask(client(tmp_path), kind=kind)


def test_the_row_count_is_told_only_with_noise(tmp_path):
    sites = [client(tmp_path, {"schema.test_fraction": 0}, run=f"run-{n}", secret=bytes([n])) for n in range(20)]
    assert 7 < np.std([site.gate.terms.rows - 200 for site in sites]) < 30


def test_one_more_row_moves_no_other_across_the_split_or_out_of_training(tmp_path):
    changes = {"model.safety_net": True}
    for count in range(40, 46):
        before, after = (
            client(tmp_path, changes, f"{count}-{n}", rows_file(tmp_path / f"{n}.npz", n), secret=b"s", resumable=False)
            for n in (count, count + 1)
        )
        trained = before.gate._objective.train.x
        assert after.gate._objective.train.x[: len(trained)].equal(trained)
        assert len(trained) + len(before.gate.rows[1]) == count


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"privacy": None}, "now asks for it without"),
        ({"privacy.epsilon": 8}, "another budget"),
        ({"schema.test_fraction": 0.5}, "not those that this study's privacy was set for"),
        ({"model.head": "sgd", "model.backbone": "linear"}, "cannot be made private"),
    ],
    ids=str,
)
def test_a_plan_that_changes_midway_is_refused(tmp_path, changes, message):
    ask(client(tmp_path))
    with pytest.raises(InputError, match=message):
        client(tmp_path, changes)


def test_changed_rows_are_refused(tmp_path):
    ask(client(tmp_path))
    rows_file(tmp_path / "rows.npz", 199)
    with pytest.raises(InputError, match="not those"):
        client(tmp_path, data_changed=True)


def test_losing_the_folder_or_the_account_frees_nothing(tmp_path):
    first = vector(ask(client(tmp_path, account=tmp_path / "kept")))
    shutil.rmtree(tmp_path / "run")
    assert np.array_equal(first, vector(ask(client(tmp_path, account=tmp_path / "kept"))))
    with pytest.raises(InputError, match="what was spent is unknown"):
        client(tmp_path)
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(InputError, match="what was spent is unknown"):
        ask(client(tmp_path), 2, last_accepted=1)


def test_a_damaged_account_is_named(tmp_path):
    (tmp_path / "account").write_bytes(b"not a database, " * 100)
    with pytest.raises(InputError, match="is damaged, or is no privacy account"):
        client(tmp_path, account=tmp_path / "account")


def test_max_epsilon_bounds_all_studies_together(tmp_path):
    (tmp_path / "policy.yaml").write_text("max_epsilon: 7")
    Desk.open(tmp_path, tmp_path / "policy.yaml")

    def join(run, epsilon=3):
        return client(tmp_path, {"privacy.epsilon": epsilon}, run, consent=Consent(tmp_path, run))

    join("first"), join("second"), join("first")
    with pytest.raises(InputError, match="earlier studies have taken 6 of this site's max_epsilon, 7"):
        join("third")
    join("small", 1)
    assert Account(tmp_path / ACCOUNT).total() == pytest.approx((7, 3e-5))


def test_charges_at_the_same_time_never_pass_the_allowance(tmp_path):
    gate = client(tmp_path, {"rounds": 10}).gate

    def charged(number):
        try:
            return bool(gate._account.release(gate._entry, Release.GRADIENT, str(number), lambda c: c.normal(1)).size)
        except BudgetSpentError:
            return False

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(charged, range(40))) == 10
