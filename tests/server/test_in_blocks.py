"""A large model's aggregate is made a block at a time, in the memory of the last one."""

import numpy as np
import pytest
import torch

from steadfed_core.defences.pipeline import defend, defend_in_blocks
from steadfed_core.methods.values import Replies
from steadfed_core.settings.federation import Defence
from steadfed_server.rounds import advance
from support import formulas
from support.experiments import MARINA, STATEFUL, rounds, run_small, summary

FAR = {"method.clip": 1, "byzantine": [{"clients": 1, "knowledge": "all", "attack": {"kind": "ipm", "scale": 100}}]}
HUGE = {"clients": 1, "knowledge": "all", "attack": {"kind": "ipm", "scale": 1e4}}


@pytest.mark.parametrize("pre", [[], ["nnm"], ["arc"], ["bucketing"]], ids="+".join)
@pytest.mark.parametrize("rule", formulas.RULES)
def test_the_blocks_make_up_the_whole_result_though_the_start_is_overwritten(rule, pre):
    vectors = torch.randn(16, 151, generator=torch.Generator().manual_seed(0))
    defence, start, vectors = Defence(aggregator=rule, pre=pre), vectors[0] * 3, vectors[1:]
    how = {"pre": defence.pre, "aggregator": defence.aggregator, "f": 1}
    expected = defend(vectors, start, **how, rng=np.random.default_rng(0))
    for columns, block in defend_in_blocks(vectors, start, **how, rng=np.random.default_rng(0)):
        start[columns] = block
    torch.testing.assert_close(start, expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("changes", "in_blocks"),
    [
        (FAR | {"defence.pre": ["nnm"]}, 6),
        (FAR | {"defence.aggregator": "mean", "byzantine": [HUGE]}, 6),  # the opening round's result is shortened
        (FAR | {"method.clip": None, "defence.aggregator": "centered_clip"}, 6),
        (STATEFUL, 1),  # only the opening round has no mask
        (MARINA, 0),
        (FAR | {"method.optimizer": "adam", "method.lr": 0.01}, 0),
        (FAR | {"defence.reputation": True}, 0),
        (FAR | {"defence.over": "roster"}, 0),
    ],
)
def test_a_run_is_the_same_in_blocks(tmp_path, monkeypatch, changes, in_blocks):
    calls, defend_into = [], Replies._defend_into
    monkeypatch.setattr(Replies, "_defend_into", lambda *given, **how: calls.append(1) or defend_into(*given, **how))
    run_small(tmp_path / "whole", changes)
    monkeypatch.setattr(advance, "_IN_BLOCKS_FROM", 0)
    run_small(tmp_path / "blocks", changes)
    assert len(calls) == in_blocks
    whole, blocks = (
        (summary(folder)["weights_sha256"], [(each["far"], each["clipped"], each["radius"]) for each in rounds(folder)])
        for folder in (tmp_path / "whole", tmp_path / "blocks")
    )
    assert blocks == whole
