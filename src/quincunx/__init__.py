"""Probabilistic programming in JAX, compiled to vectorised machine code."""
