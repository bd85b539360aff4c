"""A model's log density from a batch of the rows of its subsampled plates.

NumPy cannot index by a traced value, so the model is run on some concrete rows instead. Each array
that this run closes over is found again among those of the run on all the rows, and is then taken
from there by traced indices. So the model may prepare its rows in any way that it likes.
"""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx import checks
from quincunx.density.flat import FlatModel
from quincunx.density.outlines import Outline
from quincunx.density.runs import Runs
from quincunx.density.subsamples import ROUNDING, Probe, Rows, source_of, take
from quincunx.density.terms import Inputs, Terms, total
from quincunx.errors import ModelError, QuincunxError, raising_location
from quincunx.model.site import Plate
from quincunx.model.stack import subsampler
from quincunx.probability.arrays import Numeric
from quincunx.recording import Recording


class MinibatchDensity:
    """`gradient` takes `dim` numbers: a position, and then each plate's rows as floats.

    Its results are unbiased for the model's, if the rows are drawn evenly.
    """

    def __init__(self, flat: FlatModel, probes: list[Probe], compiler: Callable[..., Any]) -> None:
        self._flat, self._probes = flat, probes
        self._subject = " and ".join(f"plate {probe.plate.name!r}" for probe in probes)
        self.sizes = tuple(probe.sizes for probe in probes)
        self.dim = flat.dim + sum(len(probe.rows) for probe in probes)

        def value_and_grad(replay: Callable[..., Array], vector: Array) -> tuple[Array, Array]:
            position, rows = vector[: flat.dim], vector[flat.dim :]
            value, gradient = flat.differentiate(partial(replay, rows), position)
            return value, jnp.pad(gradient, (0, len(rows)))

        def agreements(replay: Callable[..., Any], vector: Array) -> Any:
            return replay(vector)

        vector = jax.ShapeDtypeStruct((self.dim,), np.float64)
        rows = jax.ShapeDtypeStruct((self.dim - flat.dim,), np.float64)
        with jax.enable_x64(True), checks.raising(False):
            self._terms = self._trace()
            self._sources = self._find_sources()
            recording = Recording(self._log_density, rows, *flat.types)
            outline = Outline(recording, is_differentiated=True)
            self.gradient = compiler(value_and_grad, vector, outline=outline)
            outline = Outline(Recording(self._agreements, vector))
            self._agreements_at = compiler(agreements, vector, outline=outline)
        # Sufficient statistics may have replaced the rows, and then the whole density has few data.
        work = min(_count(flat.terms), sum(x.size for x in flat.outline().data) + flat.dim)
        self.share = _count(self._terms) / work

    def check(self, position: NDArray[np.float64]) -> None:
        """Raise unless a fresh batch adds just what its rows do in the run on all the rows."""
        generator = np.random.default_rng(1)
        rows = [generator.choice(*sizes, replace=False) for sizes in self.sizes]
        agreements = self._agreements_at(np.concatenate([position, *rows]))
        for place, agrees in zip(self._flat.terms.places.values(), agreements):
            if not agrees:
                raise self._not_by_rows(place)

    def _trace(self) -> Terms:
        def choose_rows(plate: Plate) -> Numeric:
            own = (probe.rows.copy() for probe in self._probes if probe.is_of(plate))
            return next(own, np.arange(plate.size))

        outer = subsampler.set(choose_rows)
        try:
            terms = Runs(self._flat.arguments).terms
        except (QuincunxError, IndexError, TypeError, ValueError) as error:
            raise ModelError(
                f"The model runs on all the rows of {self._subject}, but not on a minibatch. Index "
                "every array that has those rows by what the plate yields, as in `with "
                f"qx.plate(...) as idx:` and `obs=y[idx]`. At {raising_location(error)}: {error}"
            ) from error
        finally:
            subsampler.reset(outer)
        whole = self._flat.terms
        for name, place in (whole.places | terms.places).items():
            is_in_both = name in whole.places and name in terms.places
            if not is_in_both or whole.pieces.get(name) != terms.pieces.get(name):
                raise self._not_by_rows(place)
        return terms

    def _find_sources(self) -> list[NDArray[Any] | None]:
        """For each constant. The likeliest source is in the same place among the whole run's."""
        whole = list(self._flat.terms.recording.constants)
        rows = {probe.sizes: probe.rows for probe in self._probes}
        whole += [np.arange(size) for size, _ in rows]  # JAX may index by the rows themselves.
        return [
            source_of(part, whole[place : place + 1] + whole, rows)
            for place, part in enumerate(self._terms.recording.constants)
        ]

    def _log_density(self, rows: Array, *pieces: Array) -> Array:
        """Each term is scaled up by the share of its elements that the batch has."""
        inputs = self._flat.named(pieces)
        first, *rest = (
            total(term) * (math.prod(whole.aval.shape) / max(term.size, 1))
            for name, terms in self._batch_terms(inputs, self._split(rows)).items()
            for term, whole in zip(terms, self._flat.terms.results.terms[name])
        )
        return sum(rest, start=first)

    def _agreements(self, vector: Array) -> list[Array]:
        flat, agreements = self._flat, []
        inputs, rows = flat.split(vector[: flat.dim]), self._split(vector[flat.dim :])
        whole = flat.terms.replay(inputs, flat.terms.results.terms)
        batch = self._batch_terms(inputs, rows)
        is_close = partial(jnp.allclose, rtol=ROUNDING, atol=ROUNDING, equal_nan=True)
        for name, place in flat.terms.places.items():
            taken = [take(term, part.shape, rows) for term, part in zip(whole[name], batch[name])]
            if len(whole[name]) != len(batch[name]) or any(x is None for x in taken):
                raise self._not_by_rows(place)
            agreements.append(jnp.array(list(map(is_close, taken, batch[name]))).all())
        return agreements

    def _batch_terms(self, inputs: Inputs, rows: Rows) -> dict[str, list[Array]]:
        recording = copy.copy(self._terms.recording)
        recording.constants = [
            own if source is None else take(jnp.asarray(source), own.shape, rows)
            for own, source in zip(recording.constants, self._sources)
        ]
        pieces = [inputs[name] for name in self._terms.pieces]
        terms: dict[str, list[Array]] = recording.replay(pieces, only=self._terms.results.terms)
        return terms

    def _split(self, rows: Array) -> Rows:
        edges = np.cumsum([batch_size for _, batch_size in self.sizes])[:-1]
        return dict(zip(self.sizes, jnp.split(rows.astype(np.int64), edges)))

    def _not_by_rows(self, place: str) -> ModelError:
        return ModelError(
            f"{place} differs between a minibatch of {self._subject} and the same rows of the "
            "whole. Each row must add a term of its own that no other row changes, so compute "
            "such things as a mean or a length before indexing, and leave sums to the plate. Or "
            "remove subsample_size."
        )


def _count(terms: Terms) -> int:
    return sum(math.prod(term.aval.shape) for own in terms.results.terms.values() for term in own)
