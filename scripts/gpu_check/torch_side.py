"""PyTorch's side of the benchmarks that use one GPU, as it runs them eagerly.

torch_side.py SIZE GPUS      prints each name and its median time in seconds
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch  # type: ignore[import-not-found]
from torch.nn import functional  # type: ignore[import-not-found]


def mlp_train(*arrays: Any) -> Any:
    x, up, down = (each.detach().requires_grad_() for each in arrays)
    y = functional.gelu(x @ up, approximate="tanh") @ down
    return torch.autograd.grad(y, (x, up, down), y)


def matmul_fp8(x: Any, w: Any) -> Any:
    one = torch.ones((), device=x.device)
    return torch._scaled_mm(x, w.T, one, one, out_dtype=torch.bfloat16)


def attention(*arrays: Any) -> Any:
    q, k, v = (each.transpose(1, 2) for each in arrays)
    return functional.scaled_dot_product_attention(
        q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True
    )


def attention_train(*arrays: Any) -> Any:
    operands = [each.detach().requires_grad_() for each in arrays]
    y = attention(*operands)
    return torch.autograd.grad(y, operands, y)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "gather_matmul_tp": torch.matmul,
    "matmul_scatter_tp": torch.matmul,
    "shared_gather_tp": lambda x, *weights: [x @ w for w in weights],
    "mlp_train_tp": mlp_train,
    "projections_int8": lambda x, *weights: [torch._int_mm(x, w.T) for w in weights],
    "matmul_fp8": matmul_fp8,
    "matmul_unaligned": torch.matmul,
    "matmul_long_k": torch.matmul,
    "decode_bf16": torch.matmul,
    "decode_int8": lambda x, codes, scales: x @ (codes.to(x.dtype) * scales),
    "experts": lambda x, w: torch.bmm(x.unflatten(0, (len(w), -1)), w),
    "convolution": lambda x, w: functional.conv2d(
        x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1
    ),
    "softmax": lambda x: x.softmax(-1),
    "softmax_bf16": lambda x: x.softmax(-1),
    "quantize_fp8": lambda x, scale: (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn),
    "pad": lambda x: functional.pad(x, (0, 3, 0, 1)),
    "transpose": lambda x: x.T.contiguous(),
    "attention": attention,
    "attention_train": attention_train,
    "attention_decode": attention,
}


def measure(function: Callable[..., Any], arguments: list[Any], device: str) -> float:
    arrays = [torch.randn(dims, device=device).to(getattr(torch, kind)) for kind, dims in arguments]
    seconds = []
    for _ in range(11):
        start = time.perf_counter()
        function(*arrays)
        getattr(torch, device).synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[2:])


def main() -> None:
    size, gpus = sys.argv[1:]
    if size == "full" and not torch.cuda.is_available():
        sys.exit("PyTorch does not see the GPUs")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    listing = Path(__file__).with_name(f"{size}-{gpus}") / "arguments.json"
    for name, arguments in json.loads(listing.read_text()).items():
        if gpus != "1" and name.endswith("_tp"):
            continue
        try:
            print(name, measure(FUNCTIONS[name], arguments, device), flush=True)
        except RuntimeError as error:  # Not every GPU has every type.
            print(f"{name}: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
