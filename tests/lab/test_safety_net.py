import json

import numpy as np
import pytest
import torch

from steadfed import InputError
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_worker.inference.site_model import SiteModel
from support.commands import command
from support.experiments import read_csv, run_small
from support.sites import CPU, TRUE_MODEL, UNIT_SCALE, ask, join, rows, verdict, write_rows

NEW = rows(200, seed=1)
NOISE = 0.25  # the true model's mean squared error


@pytest.fixture
def data(tmp_path):
    write_rows(tmp_path / "new.csv", NEW)
    return write_rows(tmp_path / "clinic.csv", rows(150))


def predicted(folder, state="state"):
    command(folder, "predict", state, "new.csv", "--out", "out.csv")
    return np.array([float(line["prediction"]) for line in read_csv(folder / "out.csv")])


def error(folder, state="state"):
    return ((predicted(folder, state) - NEW[:, 2]) ** 2).mean()


@pytest.mark.parametrize(
    ("x", "scale", "plan"),
    [
        ([-2, 1, 5], UNIT_SCALE, {}),
        ([np.nan] * 3, UNIT_SCALE, {}),
        ([3e38] * 3, UNIT_SCALE, {}),
        (TRUE_MODEL, [[1e30] * 3, [1e-30] * 3], {}),
        ([0, 0, 0], UNIT_SCALE, {"method.lr": 1e30, "rounds": 1, "model.l2": 1e30, "schema.target_power": 0.1}),
    ],
)
def test_a_site_that_insists_holds_against_a_coordinator_that_lies(data, tmp_path, x, scale, plan):
    exposed = ask(join(data, tmp_path / "exposed", plan), pb.FINAL, x, scale).head.score
    assert not exposed.metric < 10 * NOISE
    score = ask(join(data, tmp_path / "state", plan, safety_net=True), pb.FINAL, x, scale).head.score
    found = verdict(tmp_path / "state")
    assert score.metric == found["metrics"]["mse"] <= 1.1 * found["alone"]["mse"]
    assert np.isfinite(score.train_loss)
    assert error(tmp_path) < 1.3 * NOISE


@pytest.mark.parametrize("head", ["ridge", "shrink", "sgd"])
@pytest.mark.parametrize("value", [np.nan, 1e30])
def test_a_private_head_on_a_wrecked_backbone_gives_way_too(data, tmp_path, head, value):
    plan = {"model.head": head, "model.backbone": {"kind": "mlp", "widths": [4, 4]}}
    client = join(data, tmp_path / "state", plan, safety_net=True)
    ask(client, pb.FINAL, [value] * client.resources.shared.d)
    assert verdict(tmp_path / "state")["round"] == 5
    assert error(tmp_path) < 1.3 * NOISE


def test_a_model_that_has_learnt_the_rows_that_it_saw_does_not_fool_the_net(tmp_path):
    rng, data = np.random.default_rng(0), tmp_path / "wide.npz"
    x = rng.normal(size=(200, 140))
    np.savez(data, x=x, y=3 * x[:, 0] + rng.normal(size=200))
    plan, scale = {"schema": {"task": "regression", "shape": [140]}}, [[0] * 141, [1] * 141]
    client = join(data, tmp_path / "state", plan, safety_net=True)
    ask(client, pb.EVALUATE, [0] * 141, scale)
    seen = np.column_stack([client.objective.train.x, np.ones(len(client.objective.train))])
    blind = np.linalg.svd(seen)[2][-1]  # a direction that no gradient can object to
    ask(client, pb.FINAL, np.linalg.lstsq(seen, client.objective.train.y.numpy())[0] + 30 * blind, scale)
    found = verdict(tmp_path / "state")
    assert found["federated"]["mse"] > 20 * found["alone"]["mse"]
    assert found["metrics"]["mse"] < 1.2 * found["alone"]["mse"]


def test_a_run_that_never_finishes_leaves_the_model_trained_alone(data, tmp_path):
    join(data, tmp_path / "exposed")
    assert "has no model.safetensors" in command(tmp_path, "predict", "exposed", "new.csv", "--out", "o.csv", status=2)
    join(data, tmp_path / "state", {"model.safety_net": True})
    assert error(tmp_path) < 1.3 * NOISE
    assert "has not finished" in (tmp_path / "state/report.html").read_text()


def test_a_site_that_insists_is_not_talked_out_of_its_training_rows(data, tmp_path):
    with pytest.raises(InputError, match=r"test_fraction, 0\.99, would starve training alone"):
        join(data, tmp_path / "state", {"schema.test_fraction": 0.99}, safety_net=True)


def test_predict_export_and_evaluate_use_the_same_blend(data, tmp_path):
    ask(join(data, tmp_path / "state", safety_net=True), pb.FINAL, [2.2, -1, 0])
    weight = verdict(tmp_path / "state")["federated_weight"]
    assert 0 < weight < 1
    blend = weight * NEW[:, :2] @ [2.2, -1] + (1 - weight) * predicted(tmp_path, "state/alone.safetensors")
    np.testing.assert_allclose(predicted(tmp_path), blend, atol=1e-5)
    command(tmp_path, "export", "state", "--out", "model.pt2")
    exported = torch.export.load(tmp_path / "model.pt2").module()
    np.testing.assert_allclose(exported(torch.tensor(NEW[:, :2])), blend, atol=1e-5)
    found = json.loads(command(tmp_path, "evaluate", "state", "new.csv", "--json", "--device", "cpu"))
    assert found["metrics"]["mse"] == pytest.approx(((blend - NEW[:, 2]) ** 2).mean(), rel=1e-4)


def test_a_wrecked_run_costs_neither_its_sites_nor_a_newcomer(tmp_path):
    from sklearn.datasets import load_digits

    attack = {"byzantine": [{"clients": 8, "attack": {"kind": "ipm", "scale": 100}}], "model.head": "shared"}
    settings = attack | {"model.loss": "cross_entropy", "model.safety_net": True}
    summary = run_small(tmp_path / "run", settings).summary
    sites = {name: verdict(tmp_path / "run/sites" / name) for name in summary["metric"]["per_client"]}
    assert summary["metric"]["per_client"] == {name: found["metrics"]["accuracy"] for name, found in sites.items()}
    assert np.mean([found["federated"]["accuracy"] for found in sites.values()]) < 0.3
    assert summary["metric"]["mean"] > 0.92
    digits, shape = load_digits(), SiteModel.load(tmp_path / "run", CPU).plan.data.input_shape
    np.savez(tmp_path / "late.npz", x=digits.data[:300].reshape(-1, *shape), y=digits.target[:300])
    command(tmp_path, "personalize", "run", "late.npz", "--out", "late")
    late = SiteModel.load(tmp_path / "late", CPU)
    assert late.blend.weight < 0.2
    assert (
        late.scores(digits.data[300:].reshape(-1, *shape)).argmax(dim=1).numpy() == digits.target[300:]
    ).mean() > 0.8
