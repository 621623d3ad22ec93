"""A JAX function with its argument recipes and shardings, ready to export or compile."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

Tree = Any  # Nested lists and dicts, as `jax.tree` walks them.


def use_cpu_devices(count: int) -> None:
    """Must come before JAX first uses a device."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", count)
    jax.config.update("jax_embedded_constants_max_bytes", 2**40)  # Exports then stand alone.


def mesh(**axes: int) -> Mesh:
    """mesh(dp=2, tp=4)"""
    sizes = tuple(axes.values())
    devices = np.array(jax.devices()[: math.prod(sizes)]).reshape(sizes)
    return Mesh(devices, tuple(axes), axis_types=(AxisType.Auto,) * len(sizes))


def constrain(x: jax.Array, on: Mesh | None, *spec: str | None) -> jax.Array:
    return x if on is None else jax.lax.with_sharding_constraint(x, NamedSharding(on, P(*spec)))


@dataclasses.dataclass(frozen=True)
class Arg:
    """One argument: its type, how to fill it, and how it is sharded."""

    shape: tuple[int, ...]
    dtype: Any
    fill: Callable[[np.random.Generator], Any]
    spec: P = dataclasses.field(default_factory=P)

    def on(self, *spec: str | None) -> "Arg":
        return dataclasses.replace(self, spec=P(*spec))

    def make(self, rng: np.random.Generator) -> np.ndarray:
        return np.asarray(self.fill(rng)).astype(self.dtype).reshape(self.shape)


def normal(*shape: int, dtype: Any = jnp.float32, scale: float = 1.0, mean: float = 0.0) -> Arg:
    return Arg(shape, dtype, lambda rng: mean + scale * rng.standard_normal(shape, np.float32))


def uniform(*shape: int, low: float = 0.0, high: float = 1.0) -> Arg:
    return Arg(shape, jnp.float32, lambda rng: rng.uniform(low, high, shape))


def integers(*shape: int, low: int = 0, high: int = 10, dtype: Any = jnp.int32) -> Arg:
    return Arg(shape, dtype, lambda rng: rng.integers(low, high, shape))


def specs(args: Tree) -> Tree:
    return jax.tree.map(lambda arg: arg.spec, args)


@dataclasses.dataclass
class Program:
    fn: Callable[..., Tree]
    args: list[Tree]  # Their leaves are Args: the HLO parameters, in order.
    mesh: Mesh | None = None
    outs: Tree = None  # A tree prefix of PartitionSpecs; None leaves it to propagation.
    donate: tuple[int, ...] = ()

    def shardings(self, tree: Tree) -> Tree:
        on = self.mesh
        assert on is not None
        return jax.tree.map(lambda spec: NamedSharding(on, spec), tree)

    def lower(self) -> jax.stages.Lowered:
        shapes = jax.tree.map(lambda arg: jax.ShapeDtypeStruct(arg.shape, arg.dtype), self.args)
        options: dict[str, Any] = {"keep_unused": True, "donate_argnums": self.donate}
        if self.mesh is not None:
            places = self.shardings(specs(self.args))
            shapes = jax.tree.map(lambda s, place: s.update(sharding=place), shapes, places)
            if self.outs is not None:
                options["out_shardings"] = self.shardings(self.outs)
        return jax.jit(self.fn, **options).lower(*shapes)

    def inputs(self, seed: int = 0) -> Tree:
        rng = np.random.default_rng(seed)
        return jax.tree.map(lambda arg: arg.make(rng), self.args)

    def place(self, inputs: Tree) -> Tree:
        """Copies host inputs to the devices, sharded as the program takes them."""
        inputs = jax.tree.map(np.array, inputs)
        if self.mesh is None:
            return jax.device_put(inputs)
        return jax.device_put(inputs, self.shardings(specs(self.args)))
