"""What a solve found, why it stopped, and how well the data determine it."""

import textwrap
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quincunx.errors import ConvergenceWarning, ModelError, QuincunxError, user_location, warn_user
from quincunx.least_squares.linear import CONSTANT
from quincunx.least_squares.marquardt import STATIONARY, Memory, Status
from quincunx.least_squares.programs import tracing
from quincunx.least_squares.selections import pick, positions_in

if TYPE_CHECKING:
    from quincunx.least_squares.problem import LeastSquares

Inverter = Callable[[np.ndarray], np.ndarray]

_LARGEST_COVARIANCE = 15_000  # Parameters. Their matrix takes 1.8 GB.
_VARIANCES_AT_ONCE = 256
_MOST_PRINTED = 20
_ALWAYS_TESTED = 2_000  # Unknowns.


class RankWarning(RuntimeWarning):
    """The residuals do not determine every parameter."""


class Run(NamedTuple):
    x: np.ndarray
    scales: np.ndarray
    cost: float
    memory: Memory
    solver: str
    is_determined: bool | None  # None if the solve did not show it.


class Solution:
    """The result of `qx.least_squares`. Print it for a report."""

    def __init__(self, problem: "LeastSquares", run: Run) -> None:
        self._problem, self._run, self._unknowns = problem, run, problem.unknowns
        self.cost, self.initial_cost = run.cost, run.memory.first_cost
        self.converged = run.memory.status in (Status.TOLERANCE, Status.ROUNDING)
        self.iterations, self.solver = int(run.memory.iterations), run.solver
        self.backend = problem.compiler.backend
        self.fallback_reason = problem.compiler.fallback_reason
        if not self.converged:
            warn_user(ConvergenceWarning(f"No solution was found. {self.reason}"))
        elif self._is_rank_worth_testing() and self._undetermined.size:
            warn_user(RankWarning(self._deficiency))

    @cached_property
    def value(self) -> Any:
        """The parameters, in the form of the start. Only a solution if it has `converged`."""
        return self._unknowns.parameters.unflatten(self._run.x)

    @property
    def names(self) -> list[str]:
        """Of the rows of the whole covariance."""
        return list(map(self._unknowns.parameters.name, range(len(self._run.x))))

    @property
    def reason(self) -> str:
        """Why the solve stopped."""
        memory, cost = self._run.memory, self.cost or 1.0
        share, promise = memory.predicted / cost, memory.promise / cost
        match memory.status:
            case Status.TOLERANCE:
                return (
                    f"The last step could lower the cost by {abs(share):.1e} of itself, which is "
                    f"within the tolerance of {self._problem.tolerance:.1e}."
                )
            case Status.ROUNDING:
                return "Any further decrease of the cost is lost in its rounding error."
            case Status.FLAT:
                return (
                    "Every derivative is zero, so there is no direction to move in. Start "
                    "elsewhere, or give a robust loss a larger scale."
                )
            case Status.STALLED:
                return (
                    f"No step lowers the cost, although its slope promises {promise:.1e} of it, "
                    f"where a minimum would have below {STATIONARY:.0e}. Look for a kink, a jump "
                    "or NaN in the residuals nearby, or for a wrong derivative rule."
                )
        return (
            f"It reached the limit of {self.iterations:,} iterations. Raise max_iterations, start "
            "again from this value, or find a better start."
        )

    @property
    def undetermined(self) -> list[str]:
        """The parameters that can change together with no change in the residuals."""
        return list(map(self._unknowns.parameters.name, self._undetermined))

    def covariance(
        self, *blocks: Any, noise: float | None = None, tangent: bool = False
    ) -> np.ndarray:
        """Of all the parameters, or jointly of some blocks, with zeros for constants.

        A block is a key, a tuple of keys that leads to a part, or a function that picks one out of
        the parameters. `noise` is the residuals' standard deviation, and is estimated by default.
        With `tangent`, a point on a manifold has a row for each tangent and not for each number.
        """
        positions = positions_in([self._positions_of(block) for block in blocks or [()]])
        if len(positions) > _LARGEST_COVARIANCE:
            raise QuincunxError(
                f"{user_location()}: The covariance of {len(positions):,} parameters would take "
                f"{8e-9 * len(positions) ** 2:.1f} GB. Ask for blocks: covariance(('poses', 3))."
            )
        variance = self._variance(noise)
        with self._inverting() as invert:
            return np.asarray(variance * self._inverse(invert, positions, tangent))

    def standard_errors(self, *, noise: float | None = None) -> Any:
        """The roots of the covariance's diagonal, in the form of the parameters."""
        variance, size = self._variance(noise), len(self._run.x)
        parts = np.array_split(np.arange(size), -(-size // _VARIANCES_AT_ONCE))
        with self._inverting() as invert:
            diagonal = np.concatenate([np.diag(self._inverse(invert, x, False)) for x in parts])
        return self._unknowns.parameters.unflatten(np.sqrt(variance * np.maximum(diagonal, 0)))

    def __repr__(self) -> str:
        outcome = "Converged" if self.converged else "NOT CONVERGED"
        lines = [
            f"{outcome} after {self.iterations:,} iterations. {self.reason}",
            f"The cost fell from {self.initial_cost:.7g} to {self.cost:.7g}, for "
            f"{self._problem.residual_count:,} residuals and {self._unknowns.dim:,} unknowns.",
            f"Steps were solved by {self.solver}, with residuals on the {self.backend} back end"
            + (f", since {self.fallback_reason}." if self.fallback_reason else "."),
        ]
        x, names = self._run.x, self._unknowns.parameters
        is_pressed = (x <= self._unknowns.lower) | (x >= self._unknowns.upper)
        if (pressed := np.flatnonzero(is_pressed & (self._unknowns.at_position >= 0))).size:
            lines.append(f"At a bound: {names.listed(pressed)}.")
        if self._undetermined.size:
            lines.append(self._deficiency)
        lines = [textwrap.fill(line, 100) for line in lines]
        if len(x) <= _MOST_PRINTED:
            width = max(map(len, self.names))
            lines += [f"  {name:{width}}  {value: .8g}" for name, value in zip(self.names, x)]
        return "\n".join(lines)

    def _is_rank_worth_testing(self) -> bool:
        """The test costs about two iterations, so a large problem has to give cause."""
        if self._run.is_determined:
            return False
        return self._unknowns.dim <= _ALWAYS_TESTED or not self._run.scales.all()

    @cached_property
    def _undetermined(self) -> np.ndarray:
        if self._run.is_determined:
            return np.empty(0, int)
        with self._problem.linearised(self._run.x) as solver:
            loose = solver.undetermined()
        return np.flatnonzero(np.isin(self._unknowns.movers, loose).any(axis=1))

    @property
    def _deficiency(self) -> str:
        return (
            "The Jacobian is rank deficient, so the residuals do not determine "
            f"{self._unknowns.parameters.listed(self._undetermined)}. Hold some constant, or add "
            "residuals that fix them."
        )

    def _positions_of(self, block: Any) -> Any:
        part = self._unknowns.parameters.positions
        if callable(block):
            return block(part)
        keys = list(block) if isinstance(block, tuple) else [block]
        while keys and not isinstance(part, np.ndarray):
            part = pick(part, keys.pop(0), "The block")
        return pick(part, tuple(keys), "The block") if keys else part

    def _variance(self, noise: float | None) -> float:
        if noise is not None:
            if not (np.ndim(noise) == 0 and 0 < noise < np.inf):
                raise QuincunxError(f"noise must be a positive number, but it is {noise!r}.")
            return noise**2
        count, dim = self._problem.residual_count, self._unknowns.dim
        if count <= dim and not self._undetermined.size:
            raise ModelError(
                f"{user_location()}: {count} residuals leave nothing from which to estimate the "
                f"noise, after {dim} unknowns. Give its standard deviation as noise=."
            )
        return 2 * self.cost / max(count - dim, 1)

    def _inverting(self) -> AbstractContextManager[Inverter]:
        if not self.converged:
            raise ModelError(f"{user_location()}: Only a minimum has a covariance. {self.reason}")
        if self._undetermined.size:
            raise ModelError(f"{user_location()}: There is no covariance. {self._deficiency}")
        return self._problem.inverting(self._run)

    def _inverse(self, invert: Inverter, positions: np.ndarray, tangent: bool) -> np.ndarray:
        """Of `J.T @ J`, carried from the unknowns to these parameters."""
        unknowns = self._unknowns
        if tangent:
            positions = positions[unknowns.is_coordinate[positions]]
        if tangent or not unknowns.is_curved[positions].any():
            movers, slopes = unknowns.at_position[positions, None], np.ones((len(positions), 1))
        else:
            movers, slopes = unknowns.movers[positions], self._slopes[positions, :-1]
        involved = np.unique(movers[movers != CONSTANT])
        if not involved.size:
            return np.zeros((len(positions),) * 2)
        rows = np.searchsorted(involved, movers)
        weights = np.where(movers == CONSTANT, 0.0, slopes)
        half = np.einsum("pm,pmu->up", weights, invert(involved)[rows])
        return np.asarray(np.einsum("qm,qmp->qp", weights, half[rows]))

    @cached_property
    def _slopes(self) -> np.ndarray:
        with tracing():
            return self._problem.compiler.compile(self._unknowns.slopes, self._run.x)(self._run.x)[
                0
            ]
