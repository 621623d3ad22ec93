"""Quantized weights, stored as people store them, give JAX's results and are never widened in memory."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import meshloom

jax = pytest.importorskip("jax")


@pytest.fixture
def quantized(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "benchmarks")
    return importlib.import_module("quantized")


# The CPU widens in registers for up to 8 rows, and into a block for more.
@pytest.mark.parametrize("rows", [1, 7, 30])
def test_values(quantized, rows):
    for name, weights in quantized.storage(1152, 4310, group=32).items():
        program = quantized.product(rows, 1152, weights)
        x, *stored = program.inputs()
        expected = x.astype(np.float32) @ np.asarray(
            weights[0](*map(jax.numpy.asarray, stored)), np.float32
        )
        actual = np.asarray(meshloom.jit(program.fn)(x, *stored), np.float32)
        assert np.abs(actual - expected).max() <= 0.01 * np.abs(expected).max(), name


@pytest.mark.filterwarnings("ignore:the program has no cubins")
@pytest.mark.parametrize("target", ["cpu", "h100"])
def test_no_temporary_at_a_real_size(quantized, target, monkeypatch):
    monkeypatch.setenv("MESHLOOM_NVRTC", "none")
    for name, weights in quantized.storage(4096, 14336).items():
        text = quantized.product(4, 4096, weights).lower().as_text("hlo")
        assert meshloom.compile(text, target=target).statistics()["temp_bytes"] < 1 << 20, name


def test_sums_overflow_only_if_the_scaled_ones_do():
    def linear(x, codes, scales):
        return x @ (codes.astype(np.float32) * scales)

    x, codes = np.full((2, 64), 2.0**120, np.float32), np.full((64, 48), 64, np.int8)
    scales = np.full(48, 2.0**-20, np.float32)
    assert (np.asarray(meshloom.jit(linear)(x, codes, scales)) == 2.0**112).all()
