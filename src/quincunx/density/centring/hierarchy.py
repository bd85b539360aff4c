"""The change of variables from the sampler's coordinates to the model's, as a JAX function."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import checks
from quincunx.density.centring.evidence import Evidence, Roles
from quincunx.density.centring.families import Placed, place_elements
from quincunx.density.centring.lenses import Lens, Lenses
from quincunx.density.data import own_constants
from quincunx.density.flat import FlatModel
from quincunx.density.latents import Latent, LatentTrace
from quincunx.density.outlines import Outline
from quincunx.density.terms import Inputs
from quincunx.model.site import Site
from quincunx.probability.arrays import Numeric, is_traced
from quincunx.recording import Recording

ValueAndGrad = Callable[[Array], tuple[Array, Array]]


class _ModelChangedError(Exception):
    """The model's second run is not a repeat of its first."""


def find_hierarchy(flat: FlatModel) -> "Hierarchy | None":
    """None unless some sites are hierarchical or have lenses, and NUTS alone moves the chain."""
    if flat.dim > flat.continuous_dim:
        return None
    lenses = Lenses(flat.terms)
    try:
        return Hierarchy(flat, lenses) if flat.terms.hierarchical or lenses.names else None
    except _ModelChangedError:
        return None


class Hierarchy:
    """Runs the model once more, placing each hierarchical site as soon as its prior is known.

    Only the work behind locations and scales is ever replayed, so the likelihood plays no part.
    """

    def __init__(self, flat: FlatModel, lenses: Lenses) -> None:
        self._flat, self._lenses = flat, lenses
        self._names = tuple(dict.fromkeys(flat.terms.hierarchical + lenses.names))
        sizes = [x.size for x in flat.pieces]
        chosen = self._names, flat.terms.hierarchical
        self.roles = Roles(*(np.repeat([x.name in y for x in flat.pieces], sizes) for y in chosen))
        inputs = flat.named(flat.types)
        with jax.enable_x64(True), checks.raising(False):
            self._recording = Recording(self._run, inputs, Evidence(inputs, inputs, inputs))
        if is_traced(self._recording.constants):  # Cached from the first run.
            raise _ModelChangedError
        own_constants(self._recording)

    def survey(self, evidence: Array, position: Array) -> list[Array]:
        """The log Jacobian and the fields of `Placed` and `Lens`. Other sites have only values."""
        inputs = self._flat.split(position)
        lenses = self._lenses.at(inputs)
        placed, log_jacobian = self._recording.replay([], inputs, self._split(evidence, lenses))
        fields = (
            self._flat.join(inputs | {name: own[field] for name, own in placed.items()})
            for field in range(len(Placed._fields))
        )
        every_lens = {name: lenses.get(name, Lens()) for name in inputs}
        of_lenses = (
            self._flat.join(
                {x: jnp.full(inputs[x].shape, own[field]) for x, own in every_lens.items()}
            )
            for field in range(len(Lens._fields))
        )
        return [log_jacobian, *fields, *of_lenses]

    def outline(self, evidence: Any) -> Outline:
        """Of the map from evidence and pieces to the model's position and the log Jacobian."""
        placed, log_jacobian = self._recording.results
        wanted = {name: own.value for name, own in placed.items()}, log_jacobian

        def to_model(evidence: Array, pieces: list[Array]) -> tuple[Array, Array]:
            inputs = self._flat.named(pieces)
            by_site = self._split(evidence, self._lenses.at(inputs))
            values, log_jacobian = self._recording.replay([], inputs, by_site, only=wanted)
            return self._flat.join({**inputs, **values}), log_jacobian

        return Outline(Recording(to_model, evidence, self._flat.types), is_differentiated=True)

    def value_and_grad(
        self, to_model: Callable[..., Any], of_model: ValueAndGrad, evidence: Array, position: Array
    ) -> tuple[Array, Array]:
        """Wraps the model's own gradient, which is compiled already, in the `outline`'s map."""
        model: Any = jax.custom_jvp(lambda x: of_model(x)[0])

        def linearised(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            value, gradient = of_model(*primals)
            return value, jnp.sum(gradient * tangents[0])

        model.defjvp(linearised)

        def log_density(*pieces: Array) -> Array:
            point, log_jacobian = to_model(evidence, list(pieces))
            return jnp.asarray(model(point) + log_jacobian)

        return self._flat.differentiate(log_density, position)

    def _split(self, evidence: Array, lenses: dict[str, Lens]) -> Evidence:
        """By site, and about the sites' own values."""
        fields = list(map(self._flat.split, evidence))
        for name, lens in lenses.items():
            for field, own in zip(fields, Evidence(*(x[name] for x in fields)).through(lens)):
                field[name] = own
        return Evidence(*fields)

    def _run(self, inputs: Inputs, evidence: Evidence) -> tuple[dict[str, Placed], Numeric]:
        try:
            sites = self._flat.run_under(_Placing(self._names, inputs, evidence))
        except Exception as error:  # The first run worked, but may have used up an iterator.
            raise _ModelChangedError from error
        if not sites.keys() >= set(self._names):
            raise _ModelChangedError
        placed = {x: Placed(*(sites[x].notes[key] for key in Placed._fields)) for x in self._names}
        deviations = (
            Evidence(*(field[name] for field in evidence)).conditional(own.loc, own.scale)[1]
            for name, own in placed.items()
        )
        return placed, sum(jnp.sum(jnp.log(deviation)) for deviation in deviations)


class _Placing(LatentTrace):
    """Leaves the fields of `Placed` in the notes of the named sites, where they outlast loops."""

    scores_sites = False

    def __init__(self, names: tuple[str, ...], inputs: Inputs, evidence: Evidence) -> None:
        super().__init__(self._piece, ())
        self._names, self._inputs, self._evidence = names, inputs, evidence
        self._notes: dict[str, Numeric] = {}

    def process(self, site: Site) -> Site:
        self._notes = {}
        site = super().process(site)
        return replace(site, notes={**site.notes, **self._notes})

    def _piece(self, latent: Latent) -> Numeric:
        def share(pieces: Inputs) -> Numeric:
            return latent.from_whole(lambda piece: pieces[piece.name])

        if (piece := latent.piece).is_discrete:  # It is summed out, and no hierarchy depends on it.
            return jnp.full(latent.step_shape, piece.bounds[0], piece.dtype)
        if piece.name not in self._inputs or piece.shape != self._inputs[piece.name].shape:
            raise _ModelChangedError
        if piece.name not in self._names:
            return share(self._inputs)
        given = share(self._inputs), Evidence(*map(share, self._evidence))
        placed = place_elements(latent.distribution, _place, given)
        self._notes = placed._asdict()
        return placed.value


def _place(loc: Numeric, scale: Numeric, given: tuple[Array, Evidence]) -> Array:
    standardised, evidence = given
    mean, deviation = evidence.conditional(loc, scale)
    return jnp.asarray(mean + deviation * standardised)
