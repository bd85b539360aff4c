"""A function that only XLA can compile, for tests of the fallback."""

import jax


@jax.custom_jvp
def on_the_host(x):
    """The identity. The native back end blames 'pure_callback'."""
    return jax.pure_callback(lambda x: x, jax.typeof(x), x, vmap_method="expand_dims")


on_the_host.defjvps(lambda tangent, *_: tangent)
