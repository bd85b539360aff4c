"""Probabilistic programming in JAX, compiled to vectorised machine code."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from quincunx.garbage import collection_paused as _collection_paused

with _collection_paused(all_is_kept=True):
    from quincunx import distributions, handlers, special

    # The function replaces the subpackage of the same name as an attribute. Importing names from
    # the subpackage's modules still works, since that goes through sys.modules.
    from quincunx.api.sampling import mcmc
    from quincunx.compiler.jit import jit
    from quincunx.density.importers.function import from_function
    from quincunx.density.importers.numpyro import from_numpyro
    from quincunx.density.importers.pymc import from_pymc
    from quincunx.density.log_density import LogDensity, log_density
    from quincunx.errors import (
        ConvergenceWarning,
        ModelError,
        ProcessLostError,
        QuincunxError,
        ValidationError,
    )
    from quincunx.loops.prefix import prefix
    from quincunx.loops.sequences import pack
    from quincunx.model.loops import cond, map, scan, while_loop
    from quincunx.model.statements import deterministic, factor, plate, sample
    from quincunx.records import record
    from quincunx.results.posterior import Posterior, load
    from quincunx.results.prediction import predict
    from quincunx.special.gradient_check import check_gradients

if TYPE_CHECKING:
    from quincunx.api.approximation import approximate
    from quincunx.api.many.calibration import calibrate
    from quincunx.api.many.fits import Fits
    from quincunx.api.many.fitting import fit_many
    from quincunx.api.optimization import optimize
    from quincunx.least_squares.api import (
        LeastSquares,
        RankWarning,
        Solution,
        least_squares,
        losses,
        manifolds,
        residuals,
        rotations,
    )
    from quincunx.results.calibration.report import Calibration
    from quincunx.results.mode import Mode
    from quincunx.sharding.rows import shard_rows
    from quincunx.sharding.team import connect
else:
    # These are imported on first use. Two packages are imported now, or they would later take the
    # places of the functions of their names as attributes.
    _import_module("quincunx.least_squares")
    _import_module("quincunx.optimize")
    del least_squares, optimize
    _HOMES = {
        "Calibration": "quincunx.results.calibration.report",
        "Fits": "quincunx.api.many.fits",
        "Mode": "quincunx.results.mode",
        "approximate": "quincunx.api.approximation",
        "connect": "quincunx.sharding.team",
        "calibrate": "quincunx.api.many.calibration",
        "fit_many": "quincunx.api.many.fitting",
        "optimize": "quincunx.api.optimization",
        "shard_rows": "quincunx.sharding.rows",
    }

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'quincunx' has no attribute {name!r}")
        return getattr(_import_module(_HOMES.get(name, "quincunx.least_squares.api")), name)

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Calibration",
    "ConvergenceWarning",
    "Fits",
    "LeastSquares",
    "LogDensity",
    "Mode",
    "ModelError",
    "Posterior",
    "ProcessLostError",
    "QuincunxError",
    "RankWarning",
    "Solution",
    "ValidationError",
    "approximate",
    "calibrate",
    "check_gradients",
    "cond",
    "connect",
    "deterministic",
    "distributions",
    "factor",
    "fit_many",
    "from_function",
    "from_numpyro",
    "from_pymc",
    "handlers",
    "jit",
    "least_squares",
    "load",
    "log_density",
    "losses",
    "manifolds",
    "map",
    "mcmc",
    "optimize",
    "pack",
    "plate",
    "predict",
    "prefix",
    "record",
    "residuals",
    "rotations",
    "sample",
    "scan",
    "shard_rows",
    "special",
    "while_loop",
]
