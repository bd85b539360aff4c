"""The density of a piece's elements given all else, in rounds of those that share no term."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx.compiler.jaxpr.rows import row
from quincunx.density.enumeration.labels import Ids
from quincunx.density.gibbs.dice import Dice
from quincunx.density.gibbs.summands import Shares, State
from quincunx.density.latents import Piece
from quincunx.density.terms import Terms

# From a round, and its units' rows of some tuning, to their new values and tuning.
Kernel = Callable[["Round", Any, Dice], tuple[Array, Any]]


class Conditional:
    """Treats a piece as units of `width` consecutive elements. Its arrays have a row for each."""

    def __init__(self, terms: Terms, piece: Piece, width: int = 1) -> None:
        self.piece, self.width = piece, width
        self.units = piece.size // width
        owners = np.arange(self.units, dtype=np.int32).repeat(width).reshape(piece.shape)
        self._shares = Shares(terms, {piece.name: owners}, self.units)
        readers = self._shares.readers if self.units > 1 else None
        self._goes_singly = readers is None
        if readers is None:
            self._members = np.arange(self.units)[:, None]
        else:
            self._members = _members_by_round(readers, self.units)
        self.rounds = len(self._members)

    def update(self, state: State, tuning: Any, kernel: Kernel, dice: Dice) -> tuple[State, Any]:
        name = self.piece.name

        def step(index: Array, dice: Dice, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            members = None if self.rounds == 1 else row(jnp.asarray(self._members), index)
            turn = Round(self, {**state, name: carry[0].reshape(self.piece.shape)}, members)
            new = kernel(turn, jax.tree.map(turn.take, carry[1]), dice)
            return jax.tree.map(turn.put, carry, new)  # type: ignore[no-any-return]

        values, tuning = dice.repeat(self.rounds, step, (self.as_rows(state[name]), tuning))
        return {**state, name: values.reshape(self.piece.shape)}, tuning

    def as_rows(self, array: Array) -> Array:
        return array.reshape(self.units, self.width)

    def log_densities(self, state: State, take: Callable[[Array], Array]) -> Array:
        return self._shares.total(state)[None] if self._goes_singly else take(self._shares(state))


@dataclass(frozen=True)
class Round:
    """Some units, or with no `members` all of them. Members beyond the last unit are padding."""

    conditional: Conditional
    state: State
    members: Array | None

    @property
    def values(self) -> Array:
        return self.take(self._all_values)

    def log_densities(self, candidates: Array) -> Array:
        piece = self.conditional.piece
        changed = self.put(self._all_values, candidates).reshape(piece.shape)
        found = self.conditional.log_densities({**self.state, piece.name: changed}, self.take)
        if not np.isfinite(piece.bounds).all():
            return found
        # A mask takes away the term that would have kept a value in its support.
        is_inside = (candidates >= piece.bounds[0]) & (candidates <= piece.bounds[1])
        return jnp.where(is_inside.all(axis=1), found, -np.inf)

    def take(self, rows: Array) -> Array:
        return rows if self.members is None else rows.at[self.members].get(mode="clip")

    def put(self, rows: Array, own: Array) -> Array:
        return own if self.members is None else rows.at[self.members].set(own, mode="drop")

    @property
    def _all_values(self) -> Array:
        return self.conditional.as_rows(self.state[self.conditional.piece.name])


def _members_by_round(readers: list[Ids], units: int) -> NDArray[np.int64]:
    """A greedy colouring, in which units that some element reads together get different rounds."""
    earlier: list[list[int]] = [[] for _ in range(units)]
    for rows in readers:
        for first, second in zip(*np.triu_indices(len(rows), 1)):
            pairs = np.unique(np.sort(rows[[first, second]], axis=0), axis=1)
            for low, high in pairs.T[pairs[0] >= 0].tolist():
                earlier[high].append(low)
    if not any(earlier):
        return np.arange(units)[None]
    colours: list[int] = []
    for neighbours in earlier:
        taken = {colours[unit] for unit in neighbours}
        colours.append(min(set(range(len(taken) + 1)) - taken))
    sizes = np.bincount(colours)
    members = np.full((len(sizes), sizes.max()), units)
    members[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(colours, kind="stable")
    return members
