"""The part of a log density that depends on some pieces, as arrays whose elements add to it."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx.density.enumeration.control import without_control
from quincunx.density.enumeration.dependence import Dependence
from quincunx.density.enumeration.evaluation import evaluate, stretched
from quincunx.density.enumeration.graph import Value, inline
from quincunx.density.enumeration.labels import NOBODY, Entangled, Ids, Labels
from quincunx.density.enumeration.summands import summands
from quincunx.density.gibbs.kernels import penalised
from quincunx.density.terms import Terms

State = dict[str, Array]  # Every piece by name, in floats even if it is discrete.
Owners = NDArray[np.integer]  # For each element of a summand, a number from 0, or NOBODY.


class Summands:
    """Of the sites that read the pieces `names`, whose units are runs of `width` elements."""

    def __init__(
        self, terms: Terms, names: Sequence[str], width: int = 1, but_for: Container[str] = ()
    ) -> None:
        self._terms, recording = terms, terms.recording
        self._inputs = {
            x.name: Value(x.shape, x.dtype, x.name in names) for x in terms.pieces.values()
        }
        values = inline(
            recording.jaxpr, recording.constants, [*self._inputs.values()], without_control
        )
        results = {id(atom): value for atom, value in zip(recording.jaxpr.outvars, values)}
        by_site = {site: [results[id(x)] for x in own] for site, own in terms.results.terms.items()}
        self.sites = [
            site
            for site, own in by_site.items()
            if site not in but_for and any(term.is_labelled for term in own)
        ]
        self._names, self._width = names, width
        self._whole = [term for site in self.sites for term in by_site[site]]

    @cached_property
    def _dependence(self) -> Dependence:
        sources, first = {}, 0
        for name in self._names:
            units = _Units(self._terms.pieces[name], first, width=self._width)
            sources[self._inputs[name]], first = units, first + units.count
        return Dependence(sources, uses_masks=True)

    @cached_property
    def parts(self) -> list[Value]:
        return [part for term in self._whole for part in summands(term, self._dependence)]

    def readers(self) -> list[Owners] | None:
        """For each part, rows that name the units which each element reads, unless those are many."""
        found = []
        for part in self.parts:
            slots = self._dependence.slots(part)
            if isinstance(slots, Entangled):
                return None
            rows = np.array([np.broadcast_to(slot.owners, part.shape) for slot in slots], int)
            rows = np.sort(rows.reshape(len(slots), math.prod(part.shape)), axis=0)
            rows[1:][rows[1:] == rows[:-1]] = NOBODY
            found.append(rows)
        return found

    def evaluate(self, state: State) -> list[Array]:
        """The parts as vectors, with a penalty for any element that is not finite."""
        given = {self._inputs[name]: value for name, value in typed(self._terms, state).items()}
        tables = zip(evaluate(self.parts, given, {}), self.parts)
        return [
            penalised(jnp.asarray(stretched(x, part.shape), float)).ravel() for x, part in tables
        ]

    def total(self, state: State) -> Array:
        return total_of(self._terms, state, self.sites)


def typed(terms: Terms, state: State) -> State:
    return {name: value.astype(terms.pieces[name].dtype) for name, value in state.items()}


def total_of(terms: Terms, state: State, sites: Sequence[str]) -> Array:
    wanted = [term for site in sites for term in terms.results.terms[site]]
    arrays = terms.replay(typed(terms, state), wanted)
    return sum((penalised(array).sum() for array in arrays), start=jnp.zeros(()))


def sum_by_owner(arrays: Sequence[Array], owners: Sequence[Owners], count: int) -> Array:
    sums = (_sum_by_owner(x, own, count) for x, own in zip(arrays, owners) if (own != NOBODY).any())
    return sum(sums, start=jnp.zeros(count))


def _sum_by_owner(array: Array, owners: Owners, count: int) -> Array:
    each, everyone, is_owned = len(owners) // count, np.arange(count), owners != NOBODY
    # The usual layouts need no scattering, even if a mask has left holes in them.
    for axis, regular in enumerate([np.tile(everyone, each), everyone.repeat(each)]):
        if len(regular) == len(owners) and (owners == regular)[is_owned].all():
            owned = array if is_owned.all() else jnp.where(is_owned, array, 0.0)
            return owned.reshape((count, each) if axis else (each, count)).sum(axis)
    return jax.ops.segment_sum(array, np.where(is_owned, owners, count), count + 1)[:count]


@dataclass(frozen=True, eq=False)
class _Units(Labels):
    """Nothing is tabulated here, so `states` only limits how many units an element may read."""

    width: int = 1

    @property
    def count(self) -> int:
        return math.prod(self.piece.shape) // self.width

    @property
    def states(self) -> int:
        return 2

    def owners(self) -> Ids:
        numbers = np.arange(self.first, self.first + self.count, dtype=np.int32)
        return numbers.repeat(self.width).reshape(self.piece.shape)
