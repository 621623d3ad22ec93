import importlib.util

# JAX takes this only before it first runs.
if importlib.util.find_spec("jax"):
    import jax

    jax.config.update("jax_num_cpu_devices", 4)
