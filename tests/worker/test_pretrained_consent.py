"""A site fetches only a model that its command line, policy or approval names."""

import pytest
import torch

from steadfed import InputError
from steadfed_core.settings.offer import Offer
from steadfed_worker.consent.desk import Desk
from steadfed_worker.learning import own_copy
from steadfed_worker.learning.resources import SharedResources
from steadfed_worker.site import OwnCode
from support.hostile import plan
from support.tables import write


def asking(name):
    return plan({"columns": {"ward": "text"}}, model={"backbone": {"kind": "transformer", "name": name}})


@pytest.mark.parametrize(
    ("name", "models", "backbone", "state"),
    [
        ("lab/model", None, None, "pending"),
        ("lab/model", "[transformer]", "lab/other", "pending"),
        ("lab/model", "[lab/model]", None, "approved"),
        ("lab/model", "[lab/other, mlp]", None, "refused"),
        ("lab/model", None, "lab/model", "approved"),
        ("lab/model", None, "/own/copy", "approved"),
        ("/etc/model", None, None, "refused"),
        ("../model", None, "lab/model", "refused"),
    ],
)
def test_an_automatic_approval_needs_the_model_named(tmp_path, name, models, backbone, state):
    policy = write(tmp_path / "policy.yaml", "approve: auto", *([f"models: {models}"] if models else []))
    desk = Desk.open(tmp_path / "site", policy, OwnCode(backbone))
    assert desk.receive("study", Offer(plan=asking(name)), "hub").state == state
    if state == "pending":
        desk.approve("study")
        assert desk.standing("study").state == "approved"


@pytest.mark.parametrize(("name", "approved"), [("lab/model", False), ("/etc/model", True), ("../model", True)])
def test_nothing_is_opened_on_the_coordinators_word(monkeypatch, name, approved):
    monkeypatch.setattr(own_copy, "files_of", lambda settings: pytest.fail(f"it opened {settings.name}"))
    code = OwnCode().with_approved(asking(name).model.backbone) if approved else OwnCode()
    with pytest.raises(InputError, match="only a model that it names itself"):
        SharedResources(asking(name), torch.device("cpu"), code)
