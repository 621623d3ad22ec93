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


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("c64", "(1, -2), (0.1, 3)"),
        ("c128", "(1, -2), (0.1, 3)"),
        ("f8e3m4", "0.25, -3"),
        ("f8e8m0fnu", "0.25, 8"),
    ],
)
def test_results_are_read_back_as_inputs(tmp_path, name, kind, values):
    constant = f"c = {kind}[2] constant({{{values}}})"
    run(tmp_path, f"main {{ {constant} }}", f"--output={name}")
    module = f"main {{ x = {kind}[2] parameter(0) {constant} y = compare(x, c), direction=EQ }}"
    assert "pred[2]  1, 1\n" in run(tmp_path, module, f"--inputs=x={name}").stdout


def test_big_endian_complex_numbers(tmp_path):
    np.save(tmp_path / "x.npy", np.array([1 + 2j], ">c8"))
    assert (
        "real 1; imaginary 2"
        in run(tmp_path, "main { x = c64[1] parameter(0) }", "--inputs=x.npy").stdout
    )


NEGATE_INT4 = "main { x = s4[3,2] parameter(0)  y = negate(x) }"
INT4_VALUES = np.array([[-8, -1], [0, 1], [7, -3]], np.int8)
INT4_NEGATED = [[-8, 1], [0, -1], [-7, 3]]


@pytest.mark.parametrize(
    "stored",
    [
        INT4_VALUES.astype(ml_dtypes.int4),
        np.asfortranarray(INT4_VALUES.astype(ml_dtypes.int4)),
        INT4_VALUES.astype(ml_dtypes.int4).view([("int4", "V1")]),
        INT4_VALUES,
        np.array([[0xF8], [0x10], [0xD7]], np.uint8),
    ],
)
def test_int4_is_read_in_each_form(tmp_path, stored):
    np.save(tmp_path / "w.npy", stored)
    run(tmp_path, NEGATE_INT4, "--inputs=w.npy", "--output=y.npy")
    assert np.load(tmp_path / "y.npy").view(ml_dtypes.int4).tolist() == INT4_NEGATED


def test_int4_goes_to_safetensors_as_int8(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    safetensors.save_file({"x": INT4_VALUES}, tmp_path / "x.safetensors")
    run(tmp_path, NEGATE_INT4, "--inputs=x.safetensors", "--output=y.safetensors")
    y = safetensors.load_file(tmp_path / "y.safetensors")["out0"]
    assert y.dtype == np.int8 and y.tolist() == INT4_NEGATED
    same = run(tmp_path, NEGATE_INT4, "--inputs=x.safetensors", "--expect=y.safetensors", "--check")
    assert same.returncode == 0
    assert run(tmp_path, NEGATE_INT4, "--fill=x=int:-8,8", "--expect=y.safetensors").returncode == 1


@pytest.mark.parametrize(
    ("stored", "complaint"),
    [
        (INT4_VALUES + 1, "it holds 8, but s4 goes from -8 to 7"),
        (INT4_VALUES.astype(np.int64), "int4, int8 or uint8 of that shape, or packed as u8[3,1]"),
        (INT4_VALUES.astype(ml_dtypes.uint4).view([("uint4", "V1")]), "is u4[3,2], but"),
        (INT4_VALUES.astype(ml_dtypes.float8_e4m3fn), "which one-byte type"),
    ],
)
def test_what_is_not_int4_is_refused(tmp_path, stored, complaint):
    np.save(tmp_path / "x.npy", stored)
    refused = run(tmp_path, NEGATE_INT4, "--inputs=x.npy")
    assert refused.returncode == 2 and complaint in refused.stderr


def test_small_unnamed_bytes_are_not_taken_for_floats(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(1, ml_dtypes.float8_e4m3fn))
    refused = run(tmp_path, "main { x = f8e4m3fn[1] parameter(0) }", "--inputs=x.npy")
    assert refused.returncode == 2 and "which one-byte type" in refused.stderr
