"""A model and its data as a function of one flat, unconstrained vector."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx import checks
from quincunx.density.data import Arguments
from quincunx.density.enumeration.marginal import Marginal
from quincunx.density.gibbs.tables import Tables, find_tables
from quincunx.density.gradients import value_and_gradient
from quincunx.density.latents import PIECE, Latent, LatentTrace, Piece, chooser
from quincunx.density.outlines import Outline
from quincunx.density.reduction.reduce import has_long_arrays, reduced
from quincunx.density.runs import Runs
from quincunx.density.signatures import Data
from quincunx.density.terms import Inputs, total
from quincunx.errors import ModelError
from quincunx.model.site import Plate, Site
from quincunx.model.stack import Model
from quincunx.model.steps import at_step
from quincunx.probability.arrays import Numeric, as_float
from quincunx.probability.validation import require
from quincunx.recording import Recording
from quincunx.tables.coding import Labels
from quincunx.wording import quoted


class FlatModel:
    """The log density of a model's latent sites, laid end to end in the order they run.

    Discrete sites are summed out where they can be. The others follow the continuous ones in the
    vector, as floats that are whole numbers.

    The constructor runs the model once, abstractly, and `value_and_grad` and `constrain` replay
    that run. The other methods are seldom needed, and run the model again. All work in float64,
    and can be traced by JAX.
    """

    dim: int
    continuous_dim: int
    pieces: tuple[Piece, ...]  # Of the vector.
    types: list[Any]  # Of the pieces, for JAX to trace with.
    tables: dict[str, Tables]  # Of each latent seating.
    latent_names: tuple[str, ...]
    site_names: tuple[str, ...]  # Latent and deterministic: what `constrain` returns.
    labels: dict[str, tuple[Plate | None, ...]]  # For each of those, the plate of each axis.
    missing: dict[str, int]  # How many values are, at each observed site that has any.
    categories: dict[str, Labels]  # Of each column of groups, by path, in the order of its codes.
    start: NDArray[np.float64] | None = None  # The point around which to begin, if there is one.
    other_rows: tuple[str, ...] = ()  # The fingerprints of the models of any other processes.

    def __init__(self, model: Model, data: Data = None) -> None:
        self.model, self.arguments = model, Arguments(model, data)
        with jax.enable_x64(True), checks.raising(False):
            self._runs = Runs.checked(self.arguments)
            self.terms, self.gaps = self._runs.terms, self._runs.gaps
            self.marginal = Marginal(self.terms)
            kept = [x for x in self.terms.pieces.values() if x.name not in self.marginal.summed_out]
            self.pieces = tuple(sorted(kept, key=lambda piece: piece.is_discrete))
            self.tables = find_tables(self.terms)
            self.types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self.pieces]
            self._log_density: Callable[..., Array] = self._unreduced_log_density
            if has_long_arrays(self.terms.recording):
                self._log_density = reduced(self._log_density, *self.types)
        self.dim = sum(piece.size for piece in self.pieces)
        self.continuous_dim = sum(x.size for x in self.pieces if not x.is_discrete)
        self.latent_names = tuple(self.terms.pieces)
        self.labels = self.terms.labels
        self.site_names = tuple(self.labels)
        self.missing = {name: int(gaps.sum()) for name, gaps in self.gaps.items()}
        self.categories = self.arguments.categories

    def log_density(self, inputs: Inputs) -> Array:
        """Of the pieces by name."""
        value = self._log_density(*(inputs[piece.name] for piece in self.pieces))
        return sum((x.term(inputs[name]) for name, x in self.tables.items()), start=value)

    def value_and_grad(self, x: Numeric) -> tuple[Array, Array]:
        """The log density at `x`, with the Jacobian terms, and its gradient."""
        return self.differentiate(self._of_pieces, x)

    def outline(self) -> Outline:
        """Of the log density, as a function that `differentiate` can take."""
        with jax.enable_x64(True), checks.raising(False):
            return Outline(Recording(self._of_pieces, *self.types), is_differentiated=True)

    def differentiate(self, function: Callable[..., Array], x: Numeric) -> tuple[Array, Array]:
        """The value and gradient at `x` of a function of the pieces, in order."""
        with jax.enable_x64(True), checks.raising(False):  # Derivative rules are traced only now.
            inputs = self.split(x)
            # Differentiating through slices of x would pad each gradient to full length and add.
            value, gradients = value_and_gradient(
                lambda continuous: function(*(inputs | continuous).values()),
                self.continuous(inputs),
            )
            return value, self.join({**jax.tree.map(jnp.zeros_like, inputs), **gradients})

    def constrain(self, x: Numeric, seed: Numeric = 0) -> dict[str, Array]:
        """The latent and deterministic sites at `x`. `seed` draws those that are summed out."""
        with jax.enable_x64(True):
            values = self.terms.values(self.every_input(x, seed))
            return {name: jnp.asarray(value) for name, value in values.items()}

    def unconstrain(self, values: Mapping[str, Numeric]) -> Array:
        """The `x` at which the latent sites have these values. Other names are ignored."""

        def invert(latent: Latent) -> Numeric:
            site, distribution, piece = latent.site, latent.distribution, latent.piece
            if site.name in self.marginal.summed_out and site.name not in values:
                return jnp.full(latent.step_shape, piece.bounds[0], piece.dtype)
            if site.name not in values:
                raise ModelError(f"It has no value. There are values for: {quoted(values)}.")
            whole, shape = as_float(values[site.name], "Its value"), distribution.shape()
            if np.shape(whole) != site.steps + shape:
                raise ModelError(
                    f"It has shape {site.steps + shape}, but its value has {np.shape(whole)}."
                )
            value = at_step(site, lambda: whole, shape, float)
            value = require(distribution.support, value, subject="Its value", name=site.name)
            return jnp.asarray(latent.transform.inv(jnp.asarray(value, float)), piece.dtype)

        return self._point(invert)

    def prior_point(self, key: Array) -> Array:
        """An unconstrained draw from the prior, or from (-2, 2) for sites that have none."""

        def draw(latent: Latent) -> Numeric:
            site_key = jax.random.fold_in(key, self.latent_names.index(latent.site.name))
            prior_key, uniform_key = jax.random.split(latent.site.key_at_step(site_key))
            piece = jax.random.uniform(uniform_key, latent.step_shape, minval=-2.0, maxval=2.0)
            if latent.distribution.can_sample:
                drawn = latent.transform.inv(latent.distribution.sample(prior_key))
                piece = jnp.where(jnp.isfinite(drawn), drawn, piece)
            return piece.astype(latent.piece.dtype)

        return self._point(draw)

    def checked_terms(self, x: Numeric) -> dict[str, Array]:
        """Each site's log density by its place, from a run in which failed checks raise."""
        sites = self._runs.choosing(chooser(self.every_input(x)))
        return {place: total(sites[name].log_prob()) for name, place in self.terms.places.items()}

    def split(self, x: Numeric) -> dict[str, Array]:
        """The pieces of a vector, by name."""
        x = jnp.asarray(x, np.float64)
        if x.shape != (self.dim,):
            raise ModelError(f"The model needs a vector of shape ({self.dim},), not {x.shape}.")
        inputs, start = {}, 0
        for piece in self.pieces:
            stop = start + piece.size
            flat = jax.lax.slice(x, (start,), (stop,))
            inputs[piece.name] = flat.reshape(piece.shape).astype(piece.dtype)
            start = stop
        return inputs

    def join(self, inputs: Inputs) -> Array:
        parts = [jnp.asarray(inputs[piece.name], np.float64).reshape(-1) for piece in self.pieces]
        return jnp.concatenate(parts) if parts else jnp.zeros(0)

    def named(self, values: Iterable[Array]) -> dict[str, Array]:
        """The pieces by name, from the same in order."""
        return {piece.name: value for piece, value in zip(self.pieces, values)}

    def continuous(self, inputs: Inputs) -> dict[str, Array]:
        return {piece.name: inputs[piece.name] for piece in self.pieces if not piece.is_discrete}

    def every_input(self, x: Numeric, seed: Numeric = 0) -> Inputs:
        """With a draw of the pieces that are summed out."""
        return self.marginal.complete(self.split(x), jnp.asarray(seed, np.uint64))

    def run_under(self, run: LatentTrace) -> dict[str, Site]:
        return self._runs.under(run)

    def _of_pieces(self, *values: Array) -> Array:
        return self.log_density(self.named(values))

    def _unreduced_log_density(self, *values: Array) -> Array:
        return self.marginal.log_density(self.named(values))

    def _point(self, choose: Callable[[Latent], Numeric]) -> Array:
        with jax.enable_x64(True), checks.raising(False):
            sites = self._runs.choosing(choose)
            inputs = {
                name: site.notes[PIECE] for name, site in sites.items() if PIECE in site.notes
            }
            shapes = {name: np.shape(value) for name, value in inputs.items()}
            if shapes != {name: piece.shape for name, piece in self.terms.pieces.items()}:
                raise ModelError("The model's latent sites have changed since it was first run.")
            return self.join(inputs)
