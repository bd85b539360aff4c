"""A model and its data as a function of one flat, unconstrained vector."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx import checks
from quincunx.density.data import check_names, quoted, to_numpy
from quincunx.density.failure import explain_density, explain_gradient, explaining_tracer_errors
from quincunx.density.latents import Latent, LatentTrace
from quincunx.density.recording import Recording, new_input
from quincunx.errors import ModelError, ValidationError
from quincunx.model.site import Plate, Site
from quincunx.model.stack import Model, isolated
from quincunx.probability.arrays import Numeric, Shape, as_float, as_numeric
from quincunx.probability.validation import errors_at, require

_TOTAL = "log density"


class FlatModel:
    """The log density of a model's latent sites, laid end to end in the order they run.

    The constructor runs the model once, abstractly, and `value_and_grad` and `constrain` replay
    that run. The other methods are seldom needed, and run the model again. All work in float64,
    and all but `explain_failure` can be traced by JAX.
    """

    dim: int
    latent_names: tuple[str, ...]
    site_names: tuple[str, ...]  # Latent and deterministic: what `constrain` returns.
    labels: dict[str, tuple[Plate | None, ...]]  # For each of those, the plate of each axis.

    def __init__(self, model: Model, data: Mapping[str, Any] | None = None) -> None:
        self._model = model
        self._forgotten = check_names(model, {} if data is None else data)
        self._data = dict(data or {})
        self._piece_shapes: dict[str, Shape] = {}
        self._places: dict[str, str] = {}  # Of the sites that add to the log density.
        with jax.enable_x64(True), checks.raising(False):
            self._recording = Recording(self._record)

    def value_and_grad(self, x: Numeric) -> tuple[Array, Array]:
        """The log density at `x`, with the Jacobian terms, and its gradient."""
        with jax.enable_x64(True):
            # Differentiating through slices of x would pad each gradient to full length and add.
            value, gradients = jax.value_and_grad(self._scalar(_TOTAL))(self._split(x))
            return value, _join(gradients)

    def constrain(self, x: Numeric) -> dict[str, Array]:
        """The values of the latent and deterministic sites at `x`."""
        with jax.enable_x64(True):
            keys = [("value", name) for name in self.site_names]
            values = self._recording.replay(keys, self._split(x))
            return {name: jnp.asarray(value) for name, value in zip(self.site_names, values)}

    def unconstrain(self, values: Mapping[str, Numeric]) -> Array:
        """The `x` at which the latent sites have these values. Other names are ignored."""

        def invert(latent: Latent) -> Numeric:
            name, distribution = latent.site.name, latent.distribution
            if name not in values:
                raise ModelError(f"It has no value. There are values for: {quoted(values)}.")
            value = as_float(values[name], "Its value")
            if np.shape(value) != distribution.shape():
                raise ModelError(
                    f"It has shape {distribution.shape()}, but its value has {np.shape(value)}."
                )
            require(distribution.support, value, subject="Its value", name=name)
            return latent.transform.inv(jnp.asarray(value, float))

        return self._point(invert)

    def prior_point(self, key: Array) -> Array:
        """An unconstrained draw from the prior, or from (-2, 2) for sites that have none."""

        def draw(latent: Latent) -> Numeric:
            site_key = jax.random.fold_in(key, self.latent_names.index(latent.site.name))
            prior_key, uniform_key = jax.random.split(site_key)
            uniform = jax.random.uniform(uniform_key, latent.piece_shape, minval=-2.0, maxval=2.0)
            if not latent.distribution.can_sample:
                return uniform
            piece = latent.transform.inv(latent.distribution.sample(prior_key))
            return jnp.where(jnp.isfinite(piece), piece, uniform)

        return self._point(draw)

    def checked_terms(self, x: Numeric) -> dict[str, Array]:
        """Each site's log density by its place, from a run in which failed checks raise."""
        pieces = dict(zip(self.latent_names, self._split(x)))
        sites = self._run(LatentTrace(lambda latent: pieces[latent.site.name], self._forgotten))
        return {place: _total(sites[name].log_prob()) for name, place in self._places.items()}

    def explain_failure(self, x: NDArray[np.float64]) -> str:
        """Name the first site whose log density or gradient is not finite at `x`, and say why."""
        with jax.enable_x64(True):
            pieces = self._split(x)
            keys = [("term", name) for name in self._places]
            terms = jax.jit(lambda inputs: self._recording.replay(keys, inputs))(pieces)
            for (name, place), term in zip(self._places.items(), terms):
                if not np.isfinite(term):
                    site = self._site_or_error(name, dict(zip(self.latent_names, pieces)))
                    return explain_density(place, float(term), site)
            for name, place in self._places.items():
                gradients = jax.jit(jax.grad(self._scalar(("term", name))))(pieces)
                if not all(np.isfinite(gradient).all() for gradient in gradients):
                    return explain_gradient(place, dict(zip(self.latent_names, gradients)))
        return "Every site has a finite log density and gradient at this point."

    def _record(self) -> dict[Hashable, Numeric]:
        """Run the model on placeholders, note its layout, and return all that is replayed."""
        run = LatentTrace(lambda latent: new_input(latent.piece_shape), self._forgotten)
        sites = self._run(run)
        self._piece_shapes = {name: piece.shape for name, piece in run.pieces.items()}
        self.latent_names = tuple(self._piece_shapes)
        self.dim = sum(math.prod(shape) for shape in self._piece_shapes.values())
        if self.dim == 0:
            found = f"its sites are {quoted(sites)}" if sites else "it has no sites"
            raise ModelError(
                f"The model has no latent site to infer: {found}. Declare an unknown with "
                "sample(name, distribution), without obs."
            )

        values, terms = {}, {}
        for name, site in sites.items():
            if name in run.pieces or site.kind == "deterministic":
                with errors_at(site.place):
                    values[name] = jnp.asarray(as_numeric(site.value, "Its value"))
            if site.distribution is not None:
                self._places[name] = site.place
                terms[name] = _total(site.log_prob())
            if name in run.log_jacobians:
                terms[name] += _total(run.log_jacobians[name])
        self.site_names = tuple(values)
        self.labels = {name: sites[name].axes for name in values}
        first, *rest = terms.values()
        return {
            _TOTAL: sum(rest, start=first),
            **{("value", name): value for name, value in values.items()},
            **{("term", name): term for name, term in terms.items()},
        }

    def _run(self, run: LatentTrace) -> dict[str, Site]:
        # Fresh copies, since a model may change its arguments in place.
        arguments = {name: to_numpy(value) for name, value in self._data.items()}
        with isolated(), explaining_tracer_errors(), run as sites:
            self._model(**arguments)
        return sites

    def _point(self, choose: Callable[[Latent], Numeric]) -> Array:
        with jax.enable_x64(True), checks.raising(False):
            run = LatentTrace(choose, self._forgotten)
            self._run(run)
            shapes = [(name, np.shape(piece)) for name, piece in run.pieces.items()]
            if shapes != list(self._piece_shapes.items()):
                raise ModelError("The model's latent sites have changed since it was first run.")
            return _join(run.pieces.values())

    def _site_or_error(self, name: str, pieces: Mapping[str, Array]) -> Site | ValidationError:
        """Run eagerly, which makes every parameter concrete and so subject to the checks."""
        run = LatentTrace(lambda latent: pieces[latent.site.name], self._forgotten)
        try:
            with checks.original_errors():
                self._run(run)
        except ValidationError as error:
            if name not in run.sites:
                return error
        return run.sites[name]

    def _scalar(self, key: Hashable) -> Callable[[list[Array]], Array]:
        return lambda pieces: self._recording.replay([key], pieces)[0]

    def _split(self, x: Numeric) -> list[Array]:
        x = jnp.asarray(x, np.float64)
        if x.shape != (self.dim,):
            raise ModelError(f"The model needs a vector of shape ({self.dim},), not {x.shape}.")
        pieces, start = [], 0
        for shape in self._piece_shapes.values():
            stop = start + math.prod(shape)
            pieces.append(jax.lax.slice(x, (start,), (stop,)).reshape(shape))
            start = stop
        return pieces


def _total(log_density: Numeric) -> Array:
    log_density = jnp.asarray(log_density, np.float64)
    return jnp.sum(log_density) if log_density.ndim else jnp.asarray(log_density)


def _join(pieces: Iterable[Array]) -> Array:
    return jnp.concatenate([piece.reshape(-1) for piece in pieces])
