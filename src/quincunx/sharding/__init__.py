"""Chains or rows, shared among the devices and processes of JAX's distributed runtime."""
