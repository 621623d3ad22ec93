"""Other libraries read the files that the command writes, and it reads theirs."""

import json
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import meshloom

COMMAND = Path(meshloom.__file__).parents[2] / "bin/meshloom"
pytestmark = pytest.mark.skipif(not COMMAND.exists(), reason="needs the command")
TYPES = {"pred": "bool", "f8e5m2": "float8_e5m2", "bf16": "bfloat16", "f8e4m3fn": "float8_e4m3fn"}
TYPES |= {"f32": "float32", "f64": "float64"}
ONES = "main { t = tuple(" + ", ".join(f"{t}[3] constant({{1, 1, 1}})" for t in TYPES) + ") }"


def run(folder, module, *flags):
    return subprocess.run(
        [COMMAND, "run", "-", *flags],
        input=module,
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )


def test_numpy_opens_every_archive(tmp_path):
    run(tmp_path, ONES, "--output=all.npz")
    stored = np.load(tmp_path / "all.npz")
    for i, dtype in enumerate(TYPES.values()):
        assert stored[f"out{i}"].view(dtype).tolist() == [1, 1, 1]
    run(tmp_path, "main { t = () tuple() }", "--output=none.npz")
    assert not np.load(tmp_path / "none.npz").files


def test_safetensors_offsets_are_aligned(tmp_path):
    run(tmp_path, ONES, "--output=all.safetensors")
    data = (tmp_path / "all.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    for i, dtype in enumerate(TYPES.values()):
        assert (start + header[f"out{i}"]["data_offsets"][0]) % np.dtype(dtype).itemsize == 0


def test_one_byte_floats_must_name_their_type(tmp_path):
    module = "main { x = f8e4m3fn[1] parameter(0)  y = f32[1] convert(x) }"
    np.save(tmp_path / "x.npy", np.full(1, 3, ml_dtypes.float8_e4m3fnuz))
    refused = run(tmp_path, module, "--inputs=x.npy")
    assert refused.returncode == 2 and "which one-byte type" in refused.stderr
    x = np.full(1, 3, ml_dtypes.float8_e4m3fn)
    np.save(tmp_path / "x.npy", x.view([(x.dtype.name, "V1")]))
    assert "f32[1]  3\n" in run(tmp_path, module, "--inputs=x.npy").stdout
