"""Adam, schedules and topk in whole runs."""

import numpy as np
import pytest
import torch

from steadfed import InputError
from steadfed._run import load_setup
from steadfed._stress.grid import DEFAULT_ATTACKS
from steadfed_core.compressors import TopK
from steadfed_core.methods.values import State
from steadfed_core.vectors import to_bytes
from steadfed_runtime.wire import federation_pb2 as pb
from steadfed_runtime.wire.framing import Task
from steadfed_server.rounds.downlink import Downlink
from steadfed_server.store import progress
from steadfed_worker.learning.client import Client
from steadfed_worker.learning.replica import Replica
from steadfed_worker.learning.resources import SharedResources
from support.experiments import interrupted, regression_file, rounds, run_small, small

CPU = torch.device("cpu")
ADAM = {"method.lr": 0.01, "method.optimizer": "adam", "method.schedule": {"kind": "cosine", "warmup": 2}}
MARINA = {"method": {"kind": "marina", "lr": 0.05, "p": 0.2, "clip": 2}}
MASKED = {"compression": {"kind": "randk", "ratio": 0.1, "shared_mask": True}, "cohort.size": 3}
TOPK = {"compression": {"kind": "topk", "ratio": 0.1}, "defence.aggregator": "caf"}
HALF = {"wire_type": "bfloat16"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    regression_file(path := tmp_path_factory.mktemp("chains") / "rows.npz", sites=4, width=60)
    data = {"kind": "arrays", "path": path, "task": "regression", "partition": {"kind": "column", "column": "site"}}
    return {"rounds": 10, "data": data, "model": {"backbone": "identity"}, "method.lr": 0.02}


@pytest.mark.parametrize("more", [ADAM, ADAM | HALF, MARINA | ADAM, MARINA | {"method.schedule": "cosine"}], ids=str)
def test_under_a_shared_mask_every_site_has_the_exact_model_without_asking_again(tmp_path, monkeypatch, tiny, more):
    sent, short, model_for, update = [], [], Downlink.model_for, Replica.update

    def sending(self, name, kind, *, whole):
        sent.append(self._state.x.bfloat16().float() if "wire_type" in more and kind != pb.FINAL else self._state.x)
        return model_for(self, name, kind, whole=whole)

    def receiving(self, task):
        point = update(self, task)
        assert torch.equal(point.x, sent[-1])
        short.append(len(task.head.model.changes) > 0)
        return point

    monkeypatch.setattr(Downlink, "model_for", sending)
    monkeypatch.setattr(Replica, "update", receiving)
    run_small(tmp_path, tiny | MASKED | more)
    assert sum(short) > 10


@pytest.mark.parametrize(
    "more",
    [
        ADAM | MASKED | HALF,
        MARINA | ADAM,
        ADAM | {"defence.over": "roster", "cohort.size": 3},
        TOPK | HALF | {"cohort.size": 3, "method.clip": 2},
        MARINA | TOPK,
    ],
    ids=["masked adam", "marina adam", "roster adam", "topk", "marina topk"],
)
def test_resuming_is_exact(tmp_path, monkeypatch, tiny, more):
    interrupted(tmp_path / "run", tiny | more, monkeypatch, at=6)
    found, calm = run_small(tmp_path / "run", tiny | more, resume=True), run_small(tmp_path / "calm", tiny | more)
    assert found.summary["weights_sha256"] == calm.summary["weights_sha256"]


def test_a_checkpoint_keeps_the_roster_by_name(tmp_path):
    state = State(torch.ones(2), torch.zeros(2))
    progress.save(tmp_path, progress.Progress(state, {"a": 1, "b": 2}, {"a": (3, 4), "b": (5, 6)}, 2), durable=False)
    found = progress.load(tmp_path, ["new", "b", "a"], CPU)
    assert found.last_accepted == {"new": 0, "b": 2, "a": 1}
    assert found.traffic == {"new": (0, 0), "b": (5, 6), "a": (3, 4)}


@pytest.mark.parametrize(
    ("d", "k", "index"), [(1, 1, "<u2"), (33, 3, "<u2"), (65536, 6554, "<u2"), (65551, 6555, "<u4")]
)
@pytest.mark.parametrize("half", [False, True])
def test_a_topk_payload_is_the_largest_values_and_then_their_coordinates(d, k, index, half):
    vector = np.random.default_rng(0).normal(size=d).astype("<f4")
    vector[-1] = -9
    kept, codec = np.sort(np.argsort(-abs(vector))[:k]), TopK(ratio=0.1).codec(d, 0, half=half)
    payload = bytes(codec.encode(torch.tensor(vector), 0))
    values = np.frombuffer(payload, "<u2" if half else "<f4", k)
    assert payload[values.nbytes :] == kept.astype(index).tobytes()
    assert len(payload) == codec.size
    values = (values.astype("<u4") << 16).view("<f4") if half else values
    np.testing.assert_allclose(values, vector[kept], rtol=2**-7 if half else 0)
    unaligned, expected = np.frombuffer(b"-" + payload, np.uint8, offset=1), np.zeros(d)
    expected[kept] = values
    assert codec.is_well_formed(unaligned)
    np.testing.assert_array_equal(codec.decode(unaligned, CPU), expected)


class Asked:
    """One site, given tasks by hand."""

    def __init__(self, folder, settings):
        folder.mkdir()
        setup = load_setup(small(settings | {"data.standardize": False}), {})
        resources = SharedResources(setup.federation.plan("run"), CPU)
        self.client, self.x = Client(setup.write_sites(folder, folder)[0], resources), resources.shared.x.clone()

    def __call__(self, number, accepted, kind=pb.MOMENTUM):
        head = pb.Task(round=number, kind=kind, last_accepted=accepted, model=pb.Model(vectors=1))
        return self.client.work(Task(head, [to_bytes(self.x * number)])).as_decoded


@pytest.mark.parametrize("more", [{}, HALF])
def test_what_topk_sent_and_what_it_owes_add_up_to_the_accepted_vectors(tmp_path, tiny, more):
    plain, sparse = Asked(tmp_path / "plain", tiny), Asked(tmp_path / "topk", tiny | TOPK | more)
    owed, accepted = 0, 0
    for number in range(1, 9):
        whole, sent = plain(number, accepted), sparse(number, accepted)
        assert sent.count_nonzero() == 6
        if number not in (3, 6):  # those two are rejected
            owed, accepted = owed + whole - sent, number
    torch.testing.assert_close(sparse.client._folder.recall(8).tensors["feedback.error"], owed)
    assert owed.norm() > sent.norm() / 10
    torch.testing.assert_close(sparse(9, 8, pb.OPENING), plain(9, 8, pb.OPENING), rtol=2**-7, atol=0)
    assert not sparse.client._folder.recall(9).tensors["feedback.error"].any()


@pytest.mark.parametrize("more", [HALF | {"method.clip": 2}, MARINA | ADAM], ids=["momentum", "marina"])
def test_every_attack_sends_valid_replies_under_topk(tmp_path, tiny, more):
    kinds = {each if isinstance(each, str) else each["kind"] for each in DEFAULT_ATTACKS}
    kinds -= {"label_flip", "label_shuffle", "backdoor", "optimised_backdoor"}  # they need classes
    blocks = [{"clients": 1, "knowledge": "all", "attack": kind} for kind in sorted(kinds - {"withhold"})]
    run_small(tmp_path, tiny | TOPK | more | {"rounds": 3, "byzantine": blocks})
    assert [(len(each["cohort"]), each["rejected"]) for each in rounds(tmp_path)] == [(4 + len(blocks), {})] * 3
    assert rounds(tmp_path)[-1]["kind"] in ("momentum", "difference")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"defence.aggregator": "trimmed_mean"}, "under topk most replies are zero.*\n.*caf"),
        (MARINA | {"defence.aggregator": "median"}, "under topk most replies are zero"),
        ({"defence.over": "roster"}, "topk sends only a part"),
        ({"compression.ratio": 0}, "compression.ratio"),
    ],
)
def test_topk_is_refused_where_it_cannot_work(tiny, more, message):
    with pytest.raises(InputError, match=message):
        load_setup(small(tiny | TOPK | more), {})
