"""Pathfinder (Zhang, Carpenter, Gelman and Vehtari, 2022).

Each path climbs by L-BFGS, and keeps the normal approximation along its way that has the highest
evidence lower bound (ELBO). The proposal is an equal mixture of those.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from quincunx.compiler.linking import ValueAndGrad
from quincunx.errors import ModelError
from quincunx.mcmc.control import when
from quincunx.mcmc.settings import require_integer
from quincunx.mcmc.threads import run_in_turns, usable_cores
from quincunx.memory import require_memory
from quincunx.optimize.lbfgs import Limits, Search, goes_on, has_ended, iterate, new_search, row
from quincunx.optimize.target import Target, Vector
from quincunx.variational.low_rank import Factors, LowRankNormal, factors_of, place
from quincunx.variational.proposal import Proposal, Task

_ELBO_DRAWS = 24
_TOLERANCE = 1e-8
_FEWEST_CANDIDATES = 4000
_ELEMENTS_PER_BLOCK = 2**15
_SPACING = 8  # Between estimates of the ELBO, the iterations grow by one part in so many.


class Path(NamedTuple):
    search: Search
    best: Factors
    elbo: Any  # Of the best, but for a constant.
    due: Any  # The iteration at which it is next estimated.

    @property
    def evaluations(self) -> Any:
        return self.search.evaluations


def pathfinder(
    task: Task, *, paths: int = 4, history: int | None = None, max_iterations: int = 1000
) -> Proposal:
    target = task.target
    if history is None:  # Enough for every correlation where that is cheap.
        history = min(max(1536 // target.size, 8), 2 * target.size)
    require_integer("paths", paths, 1)
    require_integer("history", history, 1)
    require_integer("max_iterations", max_iterations, 1)
    candidates = max(_FEWEST_CANDIDATES, 2 * task.draws)
    require_memory(8 * candidates * target.dim, "Pathfinder's draws", "Use method='advi'.")
    ends = [_new_path(target, start, history) for start in task.starts(paths)]
    streams, helpers = task.generator.spawn(paths), max(len(usable_cores()) // paths - 1, 0)
    limits = Limits(np.float64(_TOLERANCE), np.int64(max_iterations), None)

    def bursts(number: int) -> Iterator[None]:
        noise = target.padded(streams[number].standard_normal((_ELBO_DRAWS, target.dim)))
        arguments = noise, np.int64(target.dim)
        while not has_ended((path := ends[number]).search, limits):
            ends[number] = target.advance(_follow, path, limits, *arguments, helpers=helpers)
            yield

    def report() -> None:
        done = sum(int(path.search.iterations) for path in ends)
        running = (path.search for path in ends if not has_ended(path.search, limits))
        task.report(done, done + sum(max_iterations - int(x.iterations) for x in running))

    run_in_turns(map(bursts, range(paths)), report)
    normals = [LowRankNormal(path.best, target.dim) for path in ends if path.elbo > -np.inf]
    if not normals:
        raise ModelError(
            f"Pathfinder failed on every one of its {paths} paths: the model has no density at "
            "most draws of any approximation along them. Give the parameters priors whose supports "
            "rule out such points, or use mcmc."
        )
    points, log_densities = _draw_from_mixture(normals, candidates, target.dim, task.generator)
    evaluations = sum(int(path.evaluations) for path in ends)
    return Proposal(points, log_densities, evaluations, is_resampled=True)


def _new_path(target: Target, start: Vector, history: int) -> Path:
    search = new_search(target.point(start), history)
    vector, ring = search.diagonal, search.steps
    blank = Factors(vector, vector, ring, ring, np.int64(0), np.float64(0.0))
    return Path(search, blank, np.float64(-np.inf), np.int64(1))


def _follow(density: ValueAndGrad, path: Path, limits: Limits, noise: Array, dim: Array) -> Path:
    def step(path: Path) -> Path:
        search = iterate(density, path.search, limits.tolerance)
        is_due = (search.iterations >= path.due) | has_ended(search, limits)
        return when(is_due, partial(_consider, density, noise, dim), path._replace(search=search))

    after: Path = lax.while_loop(lambda path: goes_on(path.search, limits), step, path)
    return after


def _consider(density: ValueAndGrad, noise: Array, dim: Array, path: Path) -> Path:
    """Every estimate on a path uses the same noise, which makes their differences more precise."""
    search = path.search
    factors = factors_of(search, dim)
    points = place(factors, noise)

    def add(number: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        value, _ = density(row(points, number))
        return sums[0] + jnp.where(jnp.isfinite(value), value, 0.0), sums[1] + jnp.isfinite(value)

    # Draws that have no density are left out, as they will be from the result.
    total, count = lax.fori_loop(0, len(noise), add, (jnp.zeros(()), jnp.zeros(())))
    elbo = total / count + factors.log_determinant + jnp.log(count / len(noise))
    is_best = (elbo > path.elbo) & (elbo < jnp.inf) & (count > len(noise) / 4)
    return when(is_best, lambda path: path._replace(best=factors, elbo=elbo), path)._replace(
        search=search._replace(evaluations=search.evaluations + len(noise)),
        due=search.iterations + 1 + lax.div(search.iterations, np.int64(_SPACING)),
    )


def _draw_from_mixture(
    normals: list[LowRankNormal], count: int, dim: int, generator: np.random.Generator
) -> tuple[Vector, Vector]:
    """Equally many draws from each, with their log densities under the whole mixture.

    Were each draw scored by its own path alone, a mode's weight would grow with the number of paths
    that found it. The paths take turns, so that any leading draws are from the whole mixture.
    """
    each, block = math.ceil(count / len(normals)), max(_ELEMENTS_PER_BLOCK // dim, 8)
    points = np.empty((each, len(normals), dim))
    scores = np.empty((each, len(normals), len(normals)))

    def blocks(number: int, stream: np.random.Generator) -> Iterator[None]:
        for first in range(0, each, block):
            rows = slice(first, first + block), number
            points[rows] = drawn = normals[number].place(stream.standard_normal(points[rows].shape))
            with np.errstate(all="ignore"):  # One path's draws may be far out in another's tails.
                by_path = [normal.log_density(drawn) for normal in normals]
            scores[rows] = np.fmax(np.transpose(by_path), np.finfo(float).min)
            yield

    run_in_turns(map(blocks, range(len(normals)), generator.spawn(len(normals))), lambda: None)
    highest = scores.max(axis=2, keepdims=True)
    mixed = highest + np.log(np.exp(scores - highest).mean(axis=2, keepdims=True))
    return points.reshape(-1, dim), mixed.ravel()
