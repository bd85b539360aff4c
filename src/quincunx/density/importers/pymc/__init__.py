"""PyMC's models. Only the modules inside this package import PyMC and PyTensor.

`reading` turns a model's graph into statements whose expressions `graphs` has stabilised, and
`model` runs those as a Quincunx model, computing the expressions with `evaluation`.
"""

import sys
from typing import Any

import jax
import numpy as np

from quincunx import garbage
from quincunx.compiler.jit import Backend, jit
from quincunx.density.flat import FlatModel
from quincunx.density.gibbs.guesses import guess
from quincunx.density.log_density import LogDensity, Vector, log_density
from quincunx.errors import ModelError
from quincunx.tracebacks import entry_point


@entry_point
def from_pymc(model: Any, *, backend: Backend = "auto") -> LogDensity:
    """The log density of a `pymc.Model`, with the values that its `Data` hold now."""
    pymc = sys.modules.get("pymc")  # Whoever has a model has imported it.
    if pymc is None or not isinstance(model, pymc.Model):
        raise ModelError(
            f"from_pymc needs a pymc.Model, but was given a {type(model).__name__}. Pass the "
            "`model` of `with pm.Model() as model:`."
        )
    from quincunx.density.importers.pymc.model import PymcModel

    with garbage.collection_paused():
        function = PymcModel(model)
    density = log_density(function, backend=backend)
    if function.initial_values:
        density.flat.start = _start(density.flat, function.initial_values)
    return density


def _start(flat: FlatModel, values: dict[str, Any]) -> Vector:
    """The point with these values, and the origin's for the other variables."""
    generator = np.random.default_rng(0)
    parts = [
        guess(x, generator).ravel() if x.is_discrete else np.zeros(x.size) for x in flat.pieces
    ]
    origin = np.concatenate(parts)
    with jax.enable_x64(True):
        point = jit(lambda x: flat.unconstrain(flat.constrain(x) | values))(origin)
    # A variable whose bounds have moved may no longer be inside them.
    return np.where(np.isfinite(point), point, origin)
