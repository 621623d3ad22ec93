"""The ways in which JAX can hand over one lowered function."""

from jax._src.lib import _jax
from jaxlib.mlir.dialects import stablehlo


def as_bytecode(lowered):
    """What a backend receives."""
    version = stablehlo.get_current_version()
    return _jax.mlir.serialize_portable_artifact(lowered.compiler_ir(), version, True)


FORMS = {
    "hlo": lambda lowered: lowered.as_text("hlo", debug_info=True),
    "text": lambda lowered: lowered.as_text(debug_info=True),
    "generic": lambda lowered: lowered.compiler_ir().operation.get_asm(
        print_generic_op_form=True, enable_debug_info=True
    ),
    "bytecode": as_bytecode,
}
