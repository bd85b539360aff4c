"""From JAX's programs to the tensor graph. No other package touches a jaxpr."""
