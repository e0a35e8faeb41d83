import csv

import numpy as np
import pytest
import torch

import steadfed
from steadfed import InputError
from steadfed._run import load_setup
from steadfed._use.export import export
from steadfed._use.predict import predict
from steadfed_core.methods.values import Point
from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.plugin import Plugin
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_worker.inference.site_model import SiteModel
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.learning.update import Memory, compute
from support.experiments import run_small, server_file, small, weights
from support.my_models import Awkward
from support.wire import RawClient

CPU = torch.device("cpu")
AWKWARD = {"model.backbone": "support.my_models:Awkward", "cohort.size": 3}
MARINA = {"method": {"kind": "marina", "lr": 0.1, "p": 0.3}}


@pytest.mark.parametrize("more", [{}, MARINA])
def test_buffers_dropout_and_frozen_and_tied_weights(tmp_path, more):
    settings = AWKWARD | more
    result = run_small(tmp_path / "run", settings)
    assert result.summary["parameters"] == 16 + 72

    site, rows = result.folder / "sites/client-00", load_setup(small(settings), {}).rows["client-00"]
    torch.manual_seed(0)
    np.testing.assert_array_equal(weights(site)["backbone.frozen.weight"], Awkward(None).frozen.weight)
    assert 0 < weights(site)["backbone.calls"] <= 36  # its own, not all five clients'
    test = rows.take(~rows.is_train)
    np.savez(tmp_path / "test.npz", x=test.x)
    predict(SiteModel.load(site, CPU), site, tmp_path / "test.npz", tmp_path / "out.csv", None)
    predicted = [int(row["prediction"]) for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())]
    assert (predicted == test.y).mean() == result.summary["metric"]["per_client"]["client-00"]
    export(SiteModel.load(site, CPU), site, tmp_path / "model.pt2")
    assert torch.export.load(tmp_path / "model.pt2").module()(torch.tensor(test.x)).argmax(1).tolist() == predicted


def test_a_difference_at_one_point_is_zero_despite_dropout(tmp_path):
    setup = load_setup(small(AWKWARD | MARINA | {"data.standardize": False}), {})
    torch.manual_seed(0)

    network = SharedModel(setup.federation.model, setup.federation.data, 0, CPU)
    resources = SharedResources(setup.federation.plan("", network.fingerprint), CPU, setup.code)
    objective, x = Client(setup.write_sites(tmp_path, tmp_path)[0], resources).objective, network.x

    def sent(kind, seed):
        return compute(objective, pb.Task(kind=kind), Point(x, x), Memory(), np.random.default_rng(seed))[0].vector

    assert not sent(pb.DIFFERENCE, 0).any()
    assert not torch.equal(sent(pb.FULL, 0), sent(pb.FULL, 1))


def test_a_site_runs_only_the_backbone_that_it_names(tmp_path, roles):
    np.savez(tmp_path / "a.npz", x=np.random.default_rng(0).normal(size=(20, 64)), y=np.arange(20))
    settings = {"schema.shape": [64], "model.backbone": "support.my_models:Awkward", "defence.f": 0, "method.lr": 0.001}
    server = roles.server(server_file(tmp_path / "s.yaml", "a", settings))
    listener = RawClient(server.address, "a")
    assert b"my_models" not in listener.read()[1]
    listener.close()
    command = ("worker", "--server", server.address, "--data", "a.npz", "--state", "a")
    assert "pass --backbone" in roles.start(*command).wait(2)
    other = "{kind: 'support.my_models:Awkward', options: {width: 9}}"
    assert "differs from the federation's" in roles.start(*command, "--backbone", other).wait(2)
    roles.start(*command, "--backbone", "support.my_models:Awkward").wait()
    server.wait()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.backbone": "nowhere.module:Net"}, "No module named 'nowhere'.*Install it"),
        ({"defence.aggregator": "support.my_models:absent"}, "has no function or class absent"),
        ({"model.backbone": "support.my_models:broken"}, "broken failed with RuntimeError"),
        ({"model.backbone": {"kind": "support.my_models:Awkward", "options": {"depth": 1}}}, "TypeError.*depth"),
        ({"model.backbone": "rm -rf:x"}, "package.module:name"),
    ],
)
def test_bad_plugins_are_explained_before_anything_starts(tmp_path, overrides, message):
    with pytest.raises(steadfed.InputError, match=message):
        run_small(tmp_path / "run", overrides)
    assert not (tmp_path / "run").exists()


def test_a_rule_must_return_one_vector(tmp_path):
    with pytest.raises(steadfed.InputError, match=r"misshapen_rule must map an \(n, d\) tensor"):
        run_small(tmp_path, {"defence.aggregator": "support.my_models:misshapen_rule"})


def test_frozen_weights_in_another_order_are_another_backbone(tmp_path):
    def named(**options):
        return Plugin(name="support.my_models:Fixed", options=options)

    site = run_small(tmp_path / "run", {"model.backbone": named().name, "rounds": 1}).folder / "sites/client-00"
    SiteModel.load(site, CPU, named())
    with pytest.raises(InputError, match="frozen values"):
        SiteModel.load(site, CPU, named(flipped=True))
