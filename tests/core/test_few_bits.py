"""`compression.bits`: the codec, and runs in which it goes both ways."""

import numpy as np
import pytest
import torch
from scipy.linalg import hadamard

from steadfed_core.compressors.few_bits import FewBits
from steadfed_worker.learning import replica
from support.experiments import MARINA, interrupted, rounds, run_small, weights

CPU = torch.device("cpu")
HEAVY_TAILED = np.random.default_rng(0).standard_t(2, size=150).astype(np.float32)
TWO_BITS = {"compression": {"kind": "randk", "ratio": 0.2, "shared_mask": True, "bits": 2}, "model.head": "shared"}


def decoded(codec, payload):
    assert len(payload) == codec.size
    return codec.decode(np.frombuffer(payload, np.uint8), CPU).numpy()


@pytest.mark.parametrize("vector", [HEAVY_TAILED, np.ones(64, np.float32), np.float32([0, 0, 1e-20])])
@pytest.mark.parametrize(("bits", "variance"), [(1, 7), (2, 0.6), (5, 0.006), (8, 1e-4)])
def test_it_is_unbiased_with_a_small_variance(vector, bits, variance):
    codec, exact = FewBits(len(vector), bits), vector.astype(np.float64)
    errors = np.array([decoded(codec, codec.encode(torch.from_numpy(vector), seed)) for seed in range(400)]) - exact
    assert np.all(np.abs(errors.mean(0)) <= 5 * errors.std(0) / 20 + 0.01 * np.abs(exact).max() / 2**bits)
    assert (errors**2).sum(1).mean() <= variance * (exact**2).sum()


def test_the_payload_is_laid_out_as_the_protocol_says():
    codes, units = np.random.default_rng(0).integers(8, size=(2, 64)), [1.5, 2.0**-20]
    packed = sum(int(code) << 3 * place for place, code in enumerate(codes.flat)).to_bytes(48, "little")
    payload = b"".join(np.float32(unit).tobytes()[2:] for unit in units) + packed
    signs = np.array([(-1) ** (i & i >> 3).bit_count() for i in range(64)])
    expected = [unit * signs * (hadamard(64) @ (2 * block - 7)) for unit, block in zip(units, codes, strict=True)]
    assert decoded(FewBits(100, 3), payload).tolist() == np.concatenate(expected)[:100].tolist()


def test_what_is_not_finite_or_would_overflow_is_seen_to_be():
    codec = FewBits(3, 2)
    for value, is_finite in ((0, True), (1e36, True), (np.nan, False), (-np.inf, False)):
        assert codec.is_finite(np.frombuffer(codec.encode(torch.tensor([0.0, value, 0]), 0), np.uint8)) == is_finite
    assert not codec.is_finite(np.frombuffer(b"\x7f\x7f" + b"\xff" * 16, np.uint8))


@pytest.mark.parametrize(
    "settings",
    [
        {"method.clip": 1, "cohort.size": 3, "method.optimizer": "adam", "method.lr": 0.01, "wire_type": "bfloat16"},
        MARINA,
    ],
)
def test_replicas_stay_exact_without_a_download_and_the_run_resumes(tmp_path, monkeypatch, settings):
    settings = settings | TWO_BITS | {"rounds": 5, "method.p": 0.01} if settings is MARINA else settings | TWO_BITS
    with monkeypatch.context() as patch:
        patch.setattr(replica.Replica, "_whole", lambda *_: pytest.fail("a whole model went down"))
        calm = run_small(tmp_path / "calm", settings)
    for site in (tmp_path / "calm/sites").iterdir():
        assert (weights(site)["head.weight"] == weights(calm.folder)["head.weight"]).all()
    interrupted(tmp_path / "run", settings, monkeypatch, at=4)
    resumed = run_small(tmp_path / "run", settings, resume=True)
    assert resumed.summary["weights_sha256"] == calm.summary["weights_sha256"]


def test_a_site_whose_seed_gives_other_weights_gets_them_whole(tmp_path, monkeypatch):
    calm, first = run_small(tmp_path / "calm", TWO_BITS), replica.Latest.at_first
    monkeypatch.setattr(replica.Latest, "at_first", lambda plan, x: first(plan, x + 1e-7))
    other = run_small(tmp_path / "other", TWO_BITS)
    assert other.summary["weights_sha256"] == calm.summary["weights_sha256"]
    assert other.summary["bytes"]["down"] > calm.summary["bytes"]["down"] + 4 * calm.summary["parameters"]


def test_two_bits_learn_as_well_in_far_fewer_bytes(tmp_path):
    settings = TWO_BITS | {"rounds": 60, "evaluate_every": 60, "model.head": "ridge"}
    few, plain = run_small(tmp_path / "a", settings), run_small(tmp_path / "b", settings | {"compression.bits": None})
    assert few.summary["train_loss"] < 1.1 * plain.summary["train_loss"]
    for key in ("bytes_up", "bytes_down"):
        assert 7 * rounds(few.folder)[9][key] < rounds(plain.folder)[9][key]
