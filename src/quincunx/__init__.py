"""Probabilistic programming in JAX, compiled to vectorised machine code."""

from quincunx import distributions, handlers
from quincunx.errors import ModelError, QuincunxError, ValidationError
from quincunx.model.statements import deterministic, factor, plate, sample
from quincunx.records import record

__all__ = [
    "ModelError",
    "QuincunxError",
    "ValidationError",
    "deterministic",
    "distributions",
    "factor",
    "handlers",
    "plate",
    "record",
    "sample",
]
