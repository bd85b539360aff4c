"""Probabilistic programming in JAX, compiled to vectorised machine code."""

from quincunx.garbage import collection_paused as _collection_paused

with _collection_paused(all_is_kept=True):
    from quincunx import distributions, handlers, special

    # The function replaces the subpackage of the same name as an attribute. Importing names from
    # the subpackage's modules still works, since that goes through sys.modules.
    from quincunx.api import mcmc
    from quincunx.compiler.jit import jit
    from quincunx.density.log_density import LogDensity, log_density
    from quincunx.errors import ModelError, QuincunxError, ValidationError
    from quincunx.least_squares import losses, manifolds, rotations
    from quincunx.least_squares.api import least_squares, residuals
    from quincunx.least_squares.problem import LeastSquares
    from quincunx.least_squares.solution import ConvergenceWarning, RankWarning, Solution
    from quincunx.loops.prefix import prefix
    from quincunx.loops.sequences import pack
    from quincunx.model.loops import cond, map, scan, while_loop
    from quincunx.model.statements import deterministic, factor, plate, sample
    from quincunx.records import record
    from quincunx.results.posterior import Posterior
    from quincunx.results.prediction import predict
    from quincunx.special.gradient_check import check_gradients

__all__ = [
    "ConvergenceWarning",
    "LeastSquares",
    "LogDensity",
    "ModelError",
    "Posterior",
    "QuincunxError",
    "RankWarning",
    "Solution",
    "ValidationError",
    "check_gradients",
    "cond",
    "deterministic",
    "distributions",
    "factor",
    "handlers",
    "jit",
    "least_squares",
    "log_density",
    "losses",
    "manifolds",
    "map",
    "mcmc",
    "pack",
    "plate",
    "predict",
    "prefix",
    "record",
    "residuals",
    "rotations",
    "sample",
    "scan",
    "special",
    "while_loop",
]
