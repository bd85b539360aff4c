"""The part of a log density that depends on some pieces: in total, or shared among their units."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.density.enumeration.labels import NOBODY, Ids, Labels
from quincunx.density.enumeration.term_graph import Summand, TermGraph
from quincunx.density.gibbs.kernels import penalised
from quincunx.density.terms import Terms

State = dict[str, Array]  # Every piece by name, in floats even if it is discrete.


def typed(terms: Terms, state: State) -> State:
    return {name: value.astype(terms.pieces[name].dtype) for name, value in state.items()}


def sites_reading(terms: Terms, names: Iterable[str]) -> list[str]:
    """The sites whose terms depend on any of these pieces."""
    inputs = dict(zip(terms.pieces, terms.recording.jaxpr.invars))
    reached = {id(inputs[name]) for name in names}
    for equation in terms.recording.jaxpr.eqns:
        if not reached.isdisjoint(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    return [site for site, own in terms.results.terms.items() if reached & set(map(id, own))]


def total_of(terms: Terms, state: State, sites: Sequence[str]) -> Array:
    wanted = [term for site in sites for term in terms.results.terms[site]]
    arrays = terms.replay(typed(terms, state), wanted)
    return sum((penalised(array).sum() for array in arrays), start=jnp.zeros(()))


class Shares:
    """The terms that read some pieces, whose elements `owners` assigns to `count` units.

    `readers` has, for each summand, rows that name the units which each of its elements reads. It
    is None if some element may read too many.
    """

    def __init__(
        self, terms: Terms, owners: Mapping[str, Ids], count: int, but_for: Container[str] = ()
    ) -> None:
        self._terms, self._count = terms, count
        self.sites = [site for site in sites_reading(terms, owners) if site not in but_for]
        units = [_Units(terms.pieces[name], 0, own) for name, own in owners.items()]
        others = terms.places.keys() - self.sites
        self._graph = TermGraph(terms, units, uses_masks=True, leaving_out=others)
        self.readers = None if self._graph.culprits else list(map(_readers, self._graph.summands))

    @property
    def are_disjoint(self) -> bool:
        return self.readers is not None and all((x[:-1] == NOBODY).all() for x in self.readers)

    def __call__(self, state: State) -> Array:
        """For each unit, the sum of the elements that read it."""
        assert self.readers is not None
        arrays = self._graph.values(typed(self._terms, state))
        sums = (
            _sum_by_owner(penalised(jnp.asarray(array, float)).ravel(), owners, self._count)
            for array, rows in zip(arrays, self.readers)
            for owners in rows
            if (owners != NOBODY).any()
        )
        return sum(sums, start=jnp.zeros(self._count))

    def total(self, state: State) -> Array:
        return total_of(self._terms, state, self.sites)


def _readers(summand: Summand) -> Ids:
    """Each column is in order, and names no unit twice."""
    shape = summand.value.shape
    rows = np.array([np.broadcast_to(slot.owners, shape) for slot in summand.slots], np.int32)
    rows = np.sort(rows.reshape(len(summand.slots), math.prod(shape)), axis=0)
    rows[:-1][rows[:-1] == rows[1:]] = NOBODY
    return rows


def _sum_by_owner(array: Array, owners: Ids, count: int) -> Array:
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

    numbers: Ids

    @property
    def states(self) -> int:
        return 2

    def owners(self) -> Ids:
        return np.broadcast_to(self.numbers.astype(np.int32), self.piece.shape)
