"""One forward run of a model, recorded and then compiled to run for every draw."""

from collections.abc import Collection
from functools import cached_property

import jax
import numpy as np
from jax import Array

from quincunx import checks
from quincunx.compiler.jit import Backend
from quincunx.density.codes import check_codes
from quincunx.density.data import Arguments
from quincunx.density.gaps.predictors import with_nan_for_no_group
from quincunx.density.gaps.probes import constants_with_gaps, with_constants, without_gaps
from quincunx.density.indices import check_indices
from quincunx.density.tracer_errors import explaining_tracer_errors
from quincunx.errors import ModelError
from quincunx.memory import require_memory
from quincunx.model.predictive import PredictiveTrace
from quincunx.model.stack import isolated
from quincunx.recording import Recording
from quincunx.results.each_draw import EachDraw
from quincunx.results.prediction.factors import allowed_seeds
from quincunx.results.prediction.fitted import Draws, Fitted
from quincunx.wording import quoted, suggestion

_USUAL_DRAWS = 1000


class Simulation:
    """Its recordings take the fitted sites that they name, and then a seed.

    `allows_gaps` is as for `PredictiveTrace`.
    """

    def __init__(
        self,
        arguments: Arguments,
        fitted: Fitted | None,
        sites: Collection[str] | None,
        backend: Backend,
        allows_gaps: bool = False,
    ) -> None:
        self._allows_gaps = allows_gaps
        self._arguments, self._fitted, self._backend = arguments, fitted, backend
        self.recording = self._record()
        values, weights = self.recording.results
        check_codes(self.recording, {name: (x, self.labels[name]) for name, x in values.items()})
        whole = self.recording
        if allows_gaps:
            gaps = constants_with_gaps(whole, whole.jaxpr.outvars)
            whole = with_constants(whole, without_gaps(gaps))
        check_indices(whole.jaxpr, whole.constants)
        for name in (name for name in sites or () if name not in values):
            raise ModelError(
                f"sites has {name!r}, but the model has no such site to predict."
                f"{suggestion(name, values)} Its sites are: {quoted(self.labels)}."
            )
        self.categories = arguments.categories
        self.names = [name for name in self.labels if sites is None or name in sites]
        self._factors = [x for x in weights if self.recording.inputs_behind([weights[x]])[-1]]

    def run(self, posterior: Draws, draws: int | None, generator: np.random.Generator) -> Draws:
        fitted = self._fitted
        chains, length = fitted.size if fitted else (1, None)
        size = chains, draws or length or _USUAL_DRAWS
        count, types = size[0] * size[1], self.recording.types[0]
        largest = max(self.names, key=lambda name: types[name].size, default=None)
        require_memory(
            count * sum(types[name].size * types[name].dtype.itemsize for name in self.names),
            f"The predictions, of which {largest!r} is the largest,",
            "Ask for fewer `draws` or `sites`, or predict some of the rows at a time.",
        )
        stacks = [fitted.stack(x, posterior[x], size) for x in self.recording.sources if fitted]
        if self._factors:
            places = [self._places[name] for name in self._factors]
            seeds = allowed_seeds(self._log_weights, places, stacks, count, generator)
        else:
            seeds = generator.integers(2**64, size=count, dtype=np.uint64)
        results = self._values(count, [*stacks, seeds])
        return {name: x.reshape(size + x.shape[1:]) for name, x in zip(self.names, results)}

    @cached_property
    def _values(self) -> EachDraw:
        wanted = [self.recording.results[0][name] for name in self.names]
        return EachDraw(self.recording.narrowed(wanted), self._backend)

    @cached_property
    def _log_weights(self) -> EachDraw:
        with checks.raising(False):  # A draw that is to be rejected may make a parameter invalid.
            recording = self._record()
            wanted = [recording.results[1][name] for name in self._factors]
            return EachDraw(recording.narrowed(wanted), self._backend)

    def _record(self) -> Recording:
        with jax.enable_x64(True):
            recording = Recording(self._simulate, jax.ShapeDtypeStruct((), np.uint64))
        return with_nan_for_no_group(recording) if self._allows_gaps else recording

    def _simulate(self, seed: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        run = PredictiveTrace(jax.random.key(seed), self._fitted, self._allows_gaps)
        with isolated(), explaining_tracer_errors(), run as sites:
            self._arguments.run()
        if self._fitted:
            self._fitted.check(sites, run.observed)
        self.labels = {name: sites[name].axes for name in run.predictions}
        self.observed = tuple(name for name in sites if name in run.observed)
        self.gaps, self.masked = run.gaps, run.masked
        self._places = {name: site.place for name, site in sites.items()}
        return run.predictions, run.log_weights
