"""The No-U-Turn sampler and its warm-up, written once in JAX for both back ends."""
