import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

__version__: str

class Error(RuntimeError):
    """A device, run-time or internal failure."""

class InputError(Error, ValueError):
    """A fault in a module, an argument, a file or an option."""

def from_dlpack(array: object, /) -> tuple[str, NDArray[Any]]: ...
def to_dlpack(dtype: str, bits: NDArray[Any], /) -> Any: ...
def is_cuda_target(target: str, /) -> bool: ...
def process_index() -> int:
    """This process's rank under mpirun or srun, and otherwise 0."""

def process_count() -> int:
    """How many processes share each mesh."""

def load_cached(
    directory: str, source: bytes, name: str, settings: CompileSettings, load: LoadSettings, /
) -> Executable: ...

class ArrayInfo:
    """An argument or result of a program."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def sharding(self) -> str: ...
    @property
    def axes(self) -> list[list[str]]:
        """The mesh axes that split each dimension."""
    @property
    def on_host(self) -> bool:
        """Whether each device keeps its shard in pinned host memory."""

class CheckResult:
    """True if the results agree, and are not nine tenths NaN. Printing it gives a report."""

    @property
    def passed(self) -> bool: ...
    @property
    def mismatches(self) -> list[str]: ...
    @property
    def blame(self) -> str:
        """The first pass after which the results differ."""
    @property
    def unproven(self) -> list[str]:
        """Results that were mostly NaN on both sides."""
    def __bool__(self) -> bool: ...

class HostArray:
    def __init__(self, dtype: str, shape: Sequence[int], data: NDArray[np.uint8], /) -> None: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    def bytes(self) -> NDArray[np.uint8]: ...

class ShardedArray:
    @property
    def info(self) -> ArrayInfo: ...
    @property
    def donated(self) -> bool: ...
    def to_host(self) -> HostArray: ...

class Backend(enum.Enum):
    auto = 0
    cpu = 1
    cuda = 2

class Format(enum.Enum):
    text = 0
    json = 1
    html = 2

class CompileSettings:
    target: str
    @staticmethod
    def names() -> list[str]: ...
    def set(self, name: str, value: str, /) -> None: ...

class LoadSettings:
    backend: Backend
    cuda_graphs: bool
    timeout: float

class CompiledProgram:
    def __init__(self, source: bytes, name: str, settings: CompileSettings, /) -> None: ...
    @staticmethod
    def read(path: str, /) -> CompiledProgram: ...
    def save(self, path: str, /) -> None: ...
    @property
    def device_count(self) -> int: ...
    @property
    def arguments(self) -> list[ArrayInfo]: ...
    @property
    def results(self) -> list[ArrayInfo]: ...
    @property
    def notices(self) -> list[str]: ...
    def host_program(self) -> str: ...
    def statistics_json(self) -> str: ...
    def explain(self, format: Format, /) -> str: ...

class Executable:
    def __init__(self, program: CompiledProgram, settings: LoadSettings, /) -> None: ...
    @property
    def program(self) -> CompiledProgram: ...
    @property
    def usable(self) -> bool: ...
    def fallbacks(self) -> list[str]: ...
    def place(self, argument: int, array: HostArray, /) -> ShardedArray: ...
    def run(
        self, arguments: Sequence[ShardedArray], interruptible: bool, /
    ) -> list[ShardedArray]: ...
    def check(
        self, arguments: Sequence[HostArray], rtol: float | None, atol: float | None, seed: int
    ) -> CheckResult: ...
