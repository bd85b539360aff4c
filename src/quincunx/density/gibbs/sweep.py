"""A model as the sampler sees it: a position that NUTS moves, and a vector that it holds still."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx import checks
from quincunx.density.flat import FlatModel
from quincunx.density.gibbs.dice import Dice
from quincunx.density.gibbs.mixtures import Compiler
from quincunx.density.gibbs.plan import plan
from quincunx.density.gibbs.summands import typed
from quincunx.density.gibbs.vectors import cut, joined, named
from quincunx.density.gradients import value_and_gradient

Vector = NDArray[np.float64]

_SWEEPS_AT_A_TIME = 5


class Sweep:
    """The held vector has the pieces that only the moves change, and then the moves' tuning.

    `value_and_grad` and `jump` are compiled. Both take a position and a held vector, and `jump`
    also a random stream and a `lesson`, as a `Move` does.
    """

    def __init__(self, flat: FlatModel, compiler: Compiler) -> None:
        self._flat = flat
        with jax.enable_x64(True), checks.raising(False):
            self._moves = plan(flat, compiler)
            taken = {name for move in self._moves for name in move.takes_over}
            self._held = [x for x in flat.pieces if x.is_discrete or x.name in taken]
            self._moving = [x for x in flat.pieces if x not in self._held]
            self._tuning = [move.tuning for move in self._moves]
            self.dim = sum(piece.size for piece in self._moving)
            self.variables = flat.dim - self.dim
            self.cost = sum(move.cost for move in self._moves)

            places = named(np.arange(flat.dim), flat.pieces)
            self._order = joined([places[x.name] for x in self._moving + self._held], np).astype(
                int
            )
            self._inverse = np.argsort(self._order)
            position, held = self.split(np.zeros(flat.dim))
            self.held_size = len(held)
            self.value_and_grad = compiler(self._value_and_grad, position, held)
            self.jump = compiler(self._jump, position, held, np.uint64(0), np.int64(0))

    def split(self, x: Vector, tuning: Vector | None = None) -> tuple[Vector, Vector]:
        """The position and the held vector at a point of the model."""
        position, values = np.split(x[self._order], [self.dim])
        return position, joined([values, self._tuning if tuning is None else tuning], np)

    def join(self, rows: Vector) -> Vector:
        """Points of the model, from positions that are each followed by the held vector."""
        return rows[..., self._inverse]

    def settled(self, x: Vector, generator: np.random.Generator) -> Iterator[tuple[Vector, Vector]]:
        """The point and the tuning after ever more sweeps, which also mend impossible values."""
        position, held = self.split(x)
        while True:
            for stream in generator.integers(2**64, size=_SWEEPS_AT_A_TIME, dtype=np.uint64):
                position, held = self.jump(position, held, stream, np.int64(0))
            self._check(held)
            yield self.join(np.concatenate([position, held])), held[self.variables :]

    def _check(self, held: Vector) -> None:
        for move, tuning in zip(self._moves, cut(held[self.variables :], self._tuning)):
            move.check(tuning)

    def _value_and_grad(self, position: Array, held: Array) -> tuple[Array, Array]:
        fixed = named(held, self._held)
        value, gradients = value_and_gradient(
            lambda moving: self._flat.log_density(typed(self._flat.terms, fixed | moving)),
            named(position, self._moving),
        )
        return value, joined([gradients[piece.name] for piece in self._moving], jnp)

    def _jump(self, position: Array, held: Array, stream: Array, lesson: Array) -> list[Array]:
        """The sites that are summed out are drawn for the sweep, and forgotten after it."""
        dice = Dice(stream)
        known = named(position, self._moving) | named(held, self._held)
        inputs = self._flat.marginal.complete(typed(self._flat.terms, known), dice.seed())
        state = {name: jnp.asarray(value, float) for name, value in inputs.items()}
        tunings = cut(held[self.variables :], self._tuning)
        for index, move in enumerate(self._moves):
            state, tunings[index] = move(state, tunings[index], dice, lesson)
        moving, values = ([state[x.name] for x in pieces] for pieces in (self._moving, self._held))
        return [joined(moving, jnp), joined([values, tunings], jnp)]
