"""One abstract run of a model, kept as a function from its pieces to its terms and values."""

from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import limits
from quincunx.density.centring.families import loc_and_scale
from quincunx.density.codes import check_codes
from quincunx.density.data import own_constants
from quincunx.density.gaps.predictors import fill_predictors
from quincunx.density.gaps.probes import hidden_gaps
from quincunx.density.indices import check_indices
from quincunx.density.latents import IS_USED, LOG_JACOBIAN, PIECE, Latent, Piece
from quincunx.errors import ModelError
from quincunx.memory import require_memory
from quincunx.model.site import Plate, Site
from quincunx.probability.arrays import Numeric, as_numeric, is_traced
from quincunx.probability.validation import errors_at
from quincunx.recording import Recording, new_input
from quincunx.wording import quoted

_BYTES_PER_UNKNOWN = 64  # No method needs less.

Inputs = Mapping[str, Array]  # The pieces' values, by name.
Run = Callable[[Callable[[Latent], Numeric]], dict[str, Site]]


class Results(NamedTuple):
    terms: dict[str, list[Any]]  # By site, the arrays whose every element adds to the log density.
    values: dict[str, Any]  # Of the latent and deterministic sites.
    priors: dict[str, Any]  # Of sites that may be movable: what is traced in loc and scale.
    observed: dict[str, dict[str, Any]]  # The fields of each `Observed` that are traced.


class Observed(NamedTuple):
    values: Numeric  # NaN where missing.
    axes: tuple[Plate | None, ...]  # The plate that each of their axes runs along.
    counted: Numeric  # For each term: whether it is neither missing nor masked.


class Terms:
    """`run(choose)` runs the model and returns its sites. The recording's inputs are `pieces`.

    `left_out` names, once it has run, the sites whose missing values it has masked. If others have
    `hidden_gaps`, the object is of no further use: run again with those masked too.
    """

    places: dict[str, str]  # Of the sites that add to the log density, in the order they run.
    labels: dict[str, tuple[Plate | None, ...]]  # Of those with values: the plate of each axis.
    plates: dict[str, tuple[Plate, ...]]  # Around each of the sites in `places`.
    observed: dict[str, Observed]  # With None for what is in `results.observed`.
    movable: tuple[str, ...]  # Latent sites with a location and scale that no discrete one sets.
    hierarchical: tuple[str, ...]  # Those whose scale depends on other latent sites.

    def __init__(self, run: Run, left_out: Container[str] | None = None) -> None:
        self.pieces: dict[str, Piece] = {}
        self._inputs: dict[str, Array] = {}
        self._candidates: dict[str, Any] = {}
        self._bounds: dict[str, tuple[Numeric, Numeric]] = {}  # Of each element of finite sites.
        self.recording = Recording(lambda: self._results(run(self._placeholder)))
        limits.check_operations(self.recording.jaxpr.eqns)
        self.results: Results = self.recording.results
        values, pieces = self.results.values, list(self.pieces.values())
        check_codes(self.recording, {name: (x, self.labels[name]) for name, x in values.items()})
        unseen = {
            name: self.results.observed[name].get("values", x.values)
            for name, x in self.observed.items()
            if left_out is not None and name not in left_out
        }
        self.hidden_gaps = hidden_gaps(self.recording, pieces, unseen)
        if self.hidden_gaps:
            return
        own_constants(self.recording)
        by_place = {self.places[name]: own for name, own in self.results.terms.items()}
        self.recording, self._with_gaps = fill_predictors(self.recording, pieces, by_place)
        check_indices(self.recording.jaxpr, self.recording.constants)
        if self._bounds:
            self._check_labels_as_indices()
        setters = {name: self._setters(name) for name in self.results.priors}
        self.movable = tuple(
            name
            for name, (loc, scale) in setters.items()
            if self.pieces[name].size and not any(x.is_discrete for x in loc + scale)
        )
        self.hierarchical = tuple(name for name in self.movable if setters[name][1])

    def replay(self, inputs: Inputs, only: Any) -> Any:
        """The values of `only`, a pytree of some of the `results`."""
        return self.recording.replay([inputs[name] for name in self.pieces], only=only)

    def values(self, inputs: Inputs) -> dict[str, Any]:
        """Of the latent and deterministic sites. What depends on a gap in the data is NaN."""
        wanted = [self.results.values[name] for name in self.labels]
        found = self._with_gaps.replay([inputs[name] for name in self.pieces], only=wanted)
        return dict(zip(self.labels, found))

    def total(self, inputs: Inputs, names: Any = None) -> Array:
        """The sum of the terms of these sites, by default of them all."""
        wanted = [self.results.terms[name] for name in (self.places if names is None else names)]
        first, *rest = (total(term) for terms in self.replay(inputs, wanted) for term in terms)
        return sum(rest, start=first)

    @property
    def log_jacobians(self) -> list[Any]:
        """Those of the terms that are due to a site's transform."""
        return [self.results.terms[name][1] for name in self._transformed]

    def _check_labels_as_indices(self) -> None:
        for side, extreme in enumerate(("least", "greatest")):
            labels = {
                name: np.broadcast_to(np.asarray(ends[side], np.int64), self.pieces[name].shape)
                for name, ends in self._bounds.items()
            }
            arguments = list(map(labels.get, self.pieces))
            try:
                check_indices(self.recording.jaxpr, self.recording.constants, arguments)
            except ModelError as error:
                raise ModelError(
                    f"{error} The index comes from the {extreme} value of a discrete site, so "
                    f"check the bounds or the number of categories of {quoted(labels)}."
                ) from None

    def _placeholder(self, latent: Latent) -> Numeric:
        if latent.distribution.support.is_discrete and np.isfinite(latent.piece.bounds).all():
            self._bounds[latent.site.name] = latent.bounds
        prior = loc_and_scale(latent.site, latent.distribution)
        traced = [list(filter(is_traced, jax.tree.leaves(part))) for part in prior or ()]
        if traced and not latent.site.levels:
            self._candidates[latent.site.name] = traced
        elif traced and traced[1]:  # Values cannot leave a loop, so there they are not followed.
            self._candidates[latent.site.name] = None
        return latent.from_whole(self._input)

    def _setters(self, name: str) -> list[list[Piece]]:
        """The pieces behind a site's location, and behind its scale."""
        prior = self.results.priors[name]
        return list(map(self.behind, prior)) if prior else [list(self.pieces.values())] * 2

    def behind(self, results: list[Any]) -> list[Piece]:
        """The pieces that these depend on."""
        used = self.recording.variables_behind(results) if results else ()
        inputs = zip(self.pieces.values(), self.recording.jaxpr.invars)
        return [piece for piece, variable in inputs if variable in used]

    def _input(self, piece: Piece) -> Array:
        """Two branches that have a site of the same name share its piece."""
        if (known := self.pieces.get(piece.name)) is None:
            require_memory(
                _BYTES_PER_UNKNOWN * piece.size,
                f"Fitting site {piece.name!r}, of shape {piece.shape},",
                "Look for shapes that broadcast against each other by mistake.",
            )
            self._inputs[piece.name] = new_input(piece.name, piece.shape, piece.dtype)
        elif (known.shape, known.dtype) != (piece.shape, piece.dtype):
            raise ModelError(
                f"Two sites are named {piece.name!r}, and they differ in shape or in being "
                "discrete. Give them different names."
            )
        low, high = zip(piece.bounds, (known or piece).bounds)
        structure = max(filter(None, [piece.structure, (known or piece).structure]), default=None)
        self.pieces[piece.name] = Piece(
            piece.name, piece.shape, piece.is_discrete, (min(low), max(high)), structure
        )
        return self._inputs[piece.name]

    def _results(self, sites: dict[str, Site]) -> Results:
        if self.pieces and not any(piece.size for piece in self.pieces.values()):
            raise ModelError(
                f"The model has nothing to infer: no element is free in {quoted(self.pieces)}. "
                "Look for data without rows, a plate of size 0, or a simplex of one element."
            )
        if not self.pieces:
            found = f"its sites are {quoted(sites)}" if sites else "it has no sites"
            raise ModelError(
                f"The model has no latent site to infer: {found}. Declare an unknown with "
                "sample(name, distribution), without obs."
            )
        terms, values = {}, {}
        for name, site in sites.items():
            if PIECE in site.notes or site.kind == "deterministic":
                with errors_at(site.place):
                    values[name] = jnp.asarray(as_numeric(site.value, "Its value"))
            if site.distribution is not None:
                terms[name] = [jnp.asarray(term, np.float64) for term in self._terms_of(site)]
        self.places = {name: sites[name].place for name in terms}
        self.plates = {name: sites[name].plates for name in terms}
        self._transformed = [name for name in terms if LOG_JACOBIAN in sites[name].notes]
        self.labels = {name: sites[name].axes for name in values}
        priors, self._inputs, self._candidates = self._candidates, {}, {}  # Tracers must not leak.
        return Results(terms, values, priors, self._keep_observed(sites))

    def _keep_observed(self, sites: dict[str, Site]) -> dict[str, dict[str, Any]]:
        self.observed, traced = {}, {}
        for name, site in sites.items():
            if site.kind == "sample" and site.is_observed:
                found = Observed(site.value, site.axes, site.is_counted)
                parts = {"values": found.values, "counted": found.counted}
                traced[name] = {field: x for field, x in parts.items() if is_traced(x)}
                blanks: dict[str, Any] = dict.fromkeys(traced[name])
                self.observed[name] = found._replace(**blanks)
        return traced

    def _terms_of(self, site: Site) -> list[Numeric]:
        terms = [site.log_prob()]
        if LOG_JACOBIAN in site.notes:
            terms.append(site.notes[LOG_JACOBIAN])
        if IS_USED in site.notes:
            idle = self.pieces[site.name].idle_log_density(self._inputs[site.name])
            terms.append(jnp.where(site.notes[IS_USED], 0.0, idle))
        return terms


def total(term: Numeric) -> Array:
    term = jnp.asarray(term, np.float64)
    return jnp.sum(term) if term.ndim else jnp.asarray(term)
