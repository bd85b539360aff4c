"""NumPyro models. Only this package's modules import NumPyro, and not until they are needed."""

from quincunx.compiler.jit import Backend
from quincunx.density.log_density import LogDensity, log_density
from quincunx.density.signatures import Data
from quincunx.model.stack import Model
from quincunx.tracebacks import entry_point


@entry_point
def from_numpyro(model: Model, data: Data = None, *, backend: Backend = "auto") -> LogDensity:
    """Trace and compile an unchanged NumPyro model, with its arguments by name or in a tuple."""
    from quincunx.density.importers.numpyro.model import RestatedModel

    restated = RestatedModel(model, data)
    density = log_density(restated, restated.named(data), backend=backend)
    if restated.history.gaps.learn_masks(density):
        density = log_density(restated, restated.named(data), backend=backend)
    return density
