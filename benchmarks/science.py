"""Times factorizations and FFTs on the CPU beside XLA:CPU, which calls LAPACK and DUCC for them.

Both sides take turns, with their arguments already placed. Each time is the median of its runs.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import meshloom

SECONDS_A_TURN = 0.3
TURNS = 3


def workloads(n: int) -> dict[str, tuple[Callable[..., Any], tuple[Any, ...]]]:
    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, n, n), np.float32)
    positive = a @ a.T / n + np.eye(n, dtype=np.float32)
    lower = np.linalg.cholesky(positive)
    signals = random.standard_normal((64, 2 * 4096), np.float32).view(np.complex64)
    return {
        "cholesky": (jnp.linalg.cholesky, (positive,)),
        "triangular solve": (
            lambda x, y: jax.scipy.linalg.solve_triangular(x, y, lower=True),
            (lower, b),
        ),
        "solve": (jnp.linalg.solve, (a, b)),
        "solve, one column": (jnp.linalg.solve, (a, b[0])),
        "qr": (jnp.linalg.qr, (a,)),
        "fft": (jnp.fft.fft, (signals,)),
        "rfft": (jnp.fft.rfft, (signals.real.copy(),)),
        "irfft": (jnp.fft.irfft, (signals[:, :2049].copy(),)),
        "eigh": (jnp.linalg.eigh, (positive,)),
        "svd": (jnp.linalg.svd, (a,)),
    }


def take_turn(run: Callable[[], object], seconds: list[float]) -> None:
    time.sleep(0.15)  # The other side's threads spin for a while.
    run()
    end = time.perf_counter() + SECONDS_A_TURN
    while (start := time.perf_counter()) < end:
        run()
        seconds.append(time.perf_counter() - start)


def compare(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[float, float]:
    lowered = jax.jit(function).lower(*arguments)
    compiled, program = lowered.compile(), meshloom.compile(lowered.as_text(), backend="cpu")
    for_xla = jax.device_put(arguments)
    for_us = [program.place(i, x) for i, x in enumerate(arguments)]
    theirs: list[float] = []
    ours: list[float] = []
    for _ in range(TURNS):
        take_turn(lambda: jax.block_until_ready(compiled(*for_xla)), theirs)
        take_turn(lambda: program.run(*for_us), ours)
    return statistics.median(ours), statistics.median(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512, help="of the matrices")
    parser.add_argument("-k", default="", help="only the workloads whose names match")
    options = parser.parse_args()
    print(f"{'':20}{'meshloom ms':>12}{'XLA ms':>10}{'ratio':>8}")
    for name, workload in workloads(options.size).items():
        if re.search(options.k, name):
            ours, theirs = compare(*workload)
            print(
                f"{name:20}{ours * 1e3:12.2f}{theirs * 1e3:10.2f}{ours / theirs:8.2f}", flush=True
            )


if __name__ == "__main__":
    main()
