"""Loops in Quincunx, JAX and PyTensor."""
