"""A hierarchy's change of variables, compiled. The evidence is data, so it can change."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx import checks
from quincunx.compiler.jaxpr import foreign
from quincunx.compiler.native import Executable
from quincunx.density.batches import Batched, SideBySide
from quincunx.density.centring.evidence import Evidence, Roles, Rows, fit_evidence
from quincunx.density.centring.families import Placed
from quincunx.density.centring.hierarchy import Hierarchy
from quincunx.density.centring.lenses import Lens
from quincunx.density.flat import FlatModel
from quincunx.density.gibbs.mixtures import Compiler

_NUMBERS_AT_ONCE = 2**16  # Fitting makes some thirty arrays of this size.


class Centring:
    """`of_model` is the model's own gradient, from the same `compiler`."""

    survey: Batched | SideBySide

    def __init__(
        self, flat: FlatModel, hierarchy: Hierarchy, compiler: Compiler, of_model: Any
    ) -> None:
        self.roles, self._of_model = hierarchy.roles, of_model
        none, position = np.zeros((len(Evidence._fields), flat.dim)), np.zeros(flat.dim)

        def linked(to_model: Any, evidence: Array, link: Array, x: Array) -> tuple[Array, Array]:
            return hierarchy.value_and_grad(to_model, partial(_call, link), evidence, x)

        def inlined(to_model: Any, evidence: Array, x: Array) -> tuple[Array, Array]:
            return hierarchy.value_and_grad(to_model, flat.value_and_grad, evidence, x)

        with jax.enable_x64(True), checks.raising(False):
            self.survey = self._looped_survey = Batched(
                compiler, lambda x, _, evidence: hierarchy.survey(evidence, x), flat.dim, none
            )
            outline, link = hierarchy.outline(none), np.zeros(2, np.uint64)
            if isinstance(of_model, Executable):
                self._wrapper = compiler(linked, none, link, position, bound=2, outline=outline)
            else:
                self._wrapper = compiler(inlined, none, position, bound=1, outline=outline)
        self.as_written = self.frame(none)

    @cached_property
    def side_by_side(self) -> "Centring":
        """The same frames, for thousands of positions at a time."""
        wide = copy.copy(self)
        wide.survey = self._looped_survey.side_by_side
        wide.as_written = wide.frame(self.as_written.evidence)
        return wide

    def frame(self, evidence: Rows) -> "Frame":
        if not isinstance(self._of_model, Executable):
            return Frame(self, evidence, self._wrapper.rebound(evidence))
        if not evidence.any():
            return Frame(self, evidence, self._of_model)
        return Frame(self, evidence, _Wrapped(self._wrapper, evidence, self._of_model))


@dataclass(frozen=True)
class Frame:
    """The coordinates that some evidence gives. Rows are positions, along any leading axes."""

    centring: Centring
    evidence: Rows  # The fields of `Evidence`.
    value_and_grad: Any

    def given(self, evidence: Rows) -> "Frame":
        return self.centring.frame(evidence)

    def to_model(self, rows: Rows) -> tuple[Rows, Rows]:
        """The model's own coordinates, and the log Jacobians."""
        log_jacobians, values = self._survey(rows, fields=1)
        return values, log_jacobians

    def evaluate(self, rows: Rows) -> tuple[Rows, Rows]:
        """The log densities and their gradients."""
        values, gradients = self.value_and_grad.map(rows.reshape(-1, rows.shape[-1]))
        return values.reshape(rows.shape[:-1]), gradients.reshape(rows.shape)

    def refitted(self, rows: Rows, gradients: Rows) -> tuple["Frame", Rows]:
        """A frame that suits these draws, by chain, and the same draws in it.

        These gradients let later sites follow an earlier one, as they will in the new frame. So a
        group hears the evidence of its members, and a random walk's step that of the steps after.
        """
        _, *surveyed = self._survey(rows, len(Placed._fields + Lens._fields))
        fitted, moved = np.empty_like(self.evidence), np.empty_like(rows)
        width = max(_NUMBERS_AT_ONCE // rows[..., 0].size, 1)
        for some in (
            np.s_[..., first : first + width] for first in range(0, rows.shape[-1], width)
        ):
            *fields, offsets, gains = (field[some] for field in surveyed)
            placed, lens = Placed(*fields), Lens(offsets, gains)
            roles = Roles(*(role[some] for role in self.centring.roles))
            with np.errstate(all="ignore"):
                before = Evidence(*self.evidence[some]).through(lens)
                _, deviation = before.conditional(placed.loc, placed.scale)
                evidence = fit_evidence(placed, lens, gradients[some] / deviation, roles)
                fitted[some], moved[some] = evidence, evidence.through(lens).standardise(placed)
        return self.given(fitted), moved

    def carried(self, rows: Rows, into: "Frame") -> Rows:
        """The same points in another frame."""
        _, *fields, offsets, gains = self._survey(rows, len(Placed._fields + Lens._fields))
        with np.errstate(all="ignore"):
            evidence = Evidence(*into.evidence).through(Lens(offsets, gains))
            return evidence.standardise(Placed(*fields))

    def _survey(self, rows: Rows, fields: int) -> list[Rows]:
        flat = rows.reshape(-1, rows.shape[-1])
        log_jacobians, vectors = np.empty(len(flat)), np.empty((fields, *flat.shape))
        self.centring.survey.into([log_jacobians, *vectors], flat, 0, self.evidence)
        return [log_jacobians.reshape(rows.shape[:-1]), *vectors.reshape(fields, *rows.shape)]


@dataclass(frozen=True)
class _Wrapped:
    """Stands for an `Executable`. The model's code needs scratch memory for each thread."""

    wrapper: Executable
    evidence: Rows
    of_model: Executable
    _bound: dict[bytes, Executable] = field(default_factory=dict)

    @contextmanager
    def linked(self, helpers: int = 0) -> Iterator[NDArray[np.uint64]]:
        with self.of_model.linked(helpers) as inner, self._bound_to(inner).linked() as link:
            yield link

    def map(self, rows: Rows) -> list[Rows]:
        with self.of_model.linked() as inner:
            return self._bound_to(inner).map(rows)

    def _bound_to(self, link: NDArray[np.uint64]) -> Executable:
        if (key := link.tobytes()) not in self._bound:
            self._bound[key] = self.wrapper.rebound(self.evidence, link)
        return self._bound[key]


def _call(link: Array, x: Array) -> tuple[Array, Array]:
    outputs = (foreign.Overwritten(jnp.zeros(shape)) for shape in ((), x.shape))
    value, gradient = foreign.call(None, link, x, *outputs)
    return value, gradient
