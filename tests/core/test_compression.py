import struct

import numpy as np
import pytest
import torch

from steadfed_core.compressors.dense import Dense
from steadfed_core.compressors.masks import mask
from steadfed_core.compressors.quantize import Quantized
from steadfed_core.compressors.randk import Sparse

CPU = torch.device("cpu")
D = 50
V = torch.from_numpy(np.random.default_rng(0).normal(size=D).astype(np.float32))


def through(codec, vector, seed=0):
    payload = codec.encode(vector, seed)
    assert len(payload) == codec.size
    return codec.decode(np.frombuffer(payload, np.uint8).copy(), CPU).numpy().astype(np.float64)


def check_moments(draws, variances):
    """Within five standard errors of the vector, and 5% of the stated variance."""
    errors = np.array(draws) - V.numpy()
    assert np.all(np.abs(errors.mean(0)) <= 5 * np.sqrt(variances / len(draws)) + 1e-6)
    assert (errors**2).sum(1).mean() == pytest.approx(variances.sum(), rel=0.05)


@pytest.mark.parametrize("k", [5, 25, 40])
def test_randk_is_unbiased_with_the_stated_variance(k):
    draws = [through(Sparse(D, k, seed, shared=False), V) for seed in range(1, 3001)]
    assert {np.count_nonzero(draw) for draw in draws} == {k}
    check_moments(draws, (D / k - 1) * V.double().numpy() ** 2)


@pytest.mark.parametrize("bits", [2, 3, 8, 13])
def test_quantize_is_unbiased_with_the_stated_variance(bits):
    v, s = V.double().numpy(), 2 ** (bits - 1) - 1
    length = np.linalg.norm(v)
    fraction = np.abs(v) / length * s % 1
    variances = (length / s) ** 2 * fraction * (1 - fraction)
    check_moments([through(Quantized(D, bits), V, seed) for seed in range(3000)], variances)
    assert variances.sum() <= min(D / s**2, D**0.5 / s) * length**2


def test_payloads_are_laid_out_as_the_protocol_says():
    assert Quantized(3, 3).encode(torch.tensor([0.0, -2.0, 0.0]), 0) == struct.pack("<f", 2) + bytes([0b00111000, 0])
    stream, found = np.random.PCG64(7), set()
    while len(found) < 10:
        found.add(int(stream.random_raw()) % D)
    assert mask(7, D, 10).tolist() == sorted(found)
    assert mask(7, D, 40).tolist() == sorted(set(range(D)) - found)
    np.testing.assert_allclose(through(Sparse(D, 10, 7, shared=True), V), 5 * V.numpy()[sorted(found)], rtol=1e-6)


def test_quantize_keeps_zero_and_flags_nan():
    codec = Quantized(D, 8)
    assert not through(codec, torch.zeros(D)).any()
    assert not codec.is_finite(np.frombuffer(codec.encode(V * np.nan, 0), np.uint8))


def test_no_quantized_payload_with_a_finite_norm_overflows():
    payload = np.frombuffer(struct.pack("<f", 3.4e38) + bytes(range(256)), np.uint8).copy()
    assert Quantized(256, 8).decode(payload, CPU).isfinite().all()


def test_bfloat16_is_unbiased_and_half_the_size():
    codec, v = Dense(D, half=True), V.double().numpy()
    spacing = 2.0 ** (np.floor(np.log2(np.abs(v))) - 7)
    fraction = np.abs(v) / spacing % 1
    check_moments([through(codec, V, seed) for seed in range(3000)], spacing**2 * fraction * (1 - fraction))
    assert codec.size == 2 * D
    for bad in (np.nan, np.inf):
        assert not codec.is_finite(np.frombuffer(codec.encode(V * bad, 0), np.uint8))
