"""Handlers, which change what a model's statements do."""

from quincunx.model.handlers import (
    block,
    condition,
    do,
    mask,
    scale,
    scope,
    seed,
    substitute,
    trace,
)

__all__ = ["block", "condition", "do", "mask", "scale", "scope", "seed", "substitute", "trace"]
