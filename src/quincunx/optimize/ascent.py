"""The search for a mode: climb, examine the point that was reached, and go on if it is not one."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from quincunx.optimize.curvature import Curvature, measure
from quincunx.optimize.lbfgs import Limits, Search, climb, has_ended, new_search
from quincunx.optimize.line_search import Point
from quincunx.optimize.target import Target, Vector

DEFAULT_ITERATIONS = 10_000

# Gains in log density. At a gain of g, a point is sqrt(2 g) standard deviations from the mode.
_TOLERANCE = 1e-9
_FINAL_TOLERANCE = 1e-12
_NEARLY_THERE = 1e-4

_BARRIER = 1e-3  # The share of the log Jacobian that is kept until the last stage.
# Dimensions, for the whole Hessian.
_ALWAYS_EXAMINED, _EXAMINED_IN_DOUBT, _NEVER_EXAMINED = 8, 100, 1000
_NUDGE, _SAME_PLACE = 0.3, 3e-5  # In each coordinate's own scale.
_FIRST_LEG = 300  # Iterations. Each leg is twice as long as the last.
_MOST_LEGS = 12
_NARROWEST = 1e-13
_LENGTHS = 2.0 ** np.arange(-10, 4)  # To try along a direction that the Hessian suggests.


class Verdict(Enum):
    MODE = auto()
    UNFINISHED = auto()  # The iterations ran out.
    RISING = auto()  # The density still has a slope, which cannot be followed.
    LEVEL = auto()  # It has none, but in some direction it does not fall.
    SADDLE = auto()
    ROUGH = auto()  # It falls every way that was tried, but has kinks, which may hide a way up.


@dataclass(frozen=True)
class Summit:
    """Where a search ended. Unless that is a mode, `fault` is a direction that shows why not."""

    position: Vector
    value: float
    verdict: Verdict
    fault: Vector | None
    axes: Vector | None  # Of its `Curvature`.
    iterations: int
    evaluations: int


def ascend(
    target: Target,
    start: Vector,
    generator: np.random.Generator,
    report: Callable[[int, int], None],
    max_iterations: int,
    thorough: bool,
) -> Summit:
    """Search from one start. `report` is told the iterations so far and their limit."""
    return _Ascent(generator, report, max_iterations, thorough).run(target, start)


def _history(size: int) -> int:
    """Many pairs save most of the iterations on a small problem, and cost it little."""
    return min(max(3072 // size, 8), 64)


class _Ascent:
    def __init__(
        self,
        generator: np.random.Generator,
        report: Callable[[int, int], None],
        max_iterations: int,
        thorough: bool,
    ) -> None:
        self._generator, self._report = generator, report
        self._limit, self._thorough = max_iterations, thorough
        self._evaluations = 0  # Besides those that a search counts.
        self._is_in_doubt = False

    @np.errstate(all="ignore")
    def run(self, target: Target, start: Vector) -> Summit:
        """Find a mode. If the target can do without its Jacobian, find the mode without it.

        That may lie on a bound, where the unconstrained density is a plateau whichever way the true
        one slopes. A little of the Jacobian, as a barrier, makes it a peak that can be examined.
        """
        guarded, bare = target.with_jacobian(_BARRIER), target.with_jacobian(0.0)
        search, curvature, verdict = self._find(guarded, start)
        search, fault = _restarted(search, bare.rescored(search.point, guarded)), curvature.fault
        if verdict in (Verdict.MODE, Verdict.ROUGH):
            search, is_bounded = self._finish(bare, search, curvature)
            verdict = verdict if is_bounded else Verdict.RISING
        position = search.point.position[: target.dim]
        if verdict in (Verdict.RISING, Verdict.UNFINISHED):
            fault = position - start
        value = float(search.point.value)
        counts = int(search.iterations), int(search.evaluations) + self._evaluations
        return Summit(position, value, verdict, fault, curvature.axes, *counts)

    def _find(self, target: Target, start: Vector) -> tuple[Search, Curvature, Verdict]:
        with target.helped():
            search = new_search(self._point(target, start), _history(target.size))
            if not self._examines_all(target, search):
                search = self._retraced(target, search)
        for leg in range(_MOST_LEGS):
            length = _FIRST_LEG * 2**leg
            stop, before = search.iterations + length, search.point.value
            with target.helped():
                search = self._climb(target, search, _TOLERANCE, length)
            curvature = self._examine(target, search)
            if curvature.fault is None and _gain(search, curvature) < _NEARLY_THERE:
                return search, curvature, Verdict.MODE
            if _is_pinched(search, target.dim):
                return search, curvature, Verdict.RISING
            if search.iterations >= self._limit:
                return search, curvature, Verdict.UNFINISHED
            if (higher := self._higher_point(target, search, curvature)) is not None:
                search = self._moved(target, search, higher)
            elif search.iterations < stop or search.point.value < before + _TOLERANCE:
                break
        if curvature.is_rough:
            return search, curvature, Verdict.ROUGH
        if search.calm == 0:
            return search, curvature, Verdict.RISING
        return search, curvature, Verdict.SADDLE if curvature.curves_up else Verdict.LEVEL

    def _finish(self, target: Target, search: Search, curvature: Curvature) -> tuple[Search, bool]:
        """Polish a mode by Newton's method, and follow it to any bound. Say if it stays finite."""
        first = search.point.value
        with target.helped():
            polished = self._moved(target, search, _newton_point(search, curvature))
            if _gain(polished, curvature) < _gain(search, curvature):
                search = polished
            is_whole = curvature.axes is not None and len(curvature.axes) == target.dim
            if not (is_whole and _gain(search, curvature) < _FINAL_TOLERANCE):
                search = self._climb(target, search, _FINAL_TOLERANCE, _FIRST_LEG)
        # The barrier costs each coordinate at a bound about its own weight.
        return search, bool(search.point.value - first < 1.0 + 10 * _BARRIER * target.dim)

    def _climb(self, target: Target, search: Search, tolerance: float, length: int) -> Search:
        stop = min(int(search.iterations) + length, self._limit)
        limits = Limits(np.float64(tolerance), np.int64(stop), None)
        while not has_ended(search, limits):
            search = target.advance(climb, search, limits)
            self._report(int(search.iterations), self._limit)
        return search

    def _examines_all(self, target: Target, search: Search) -> bool:
        affordable = np.clip(search.evaluations // 2, _ALWAYS_EXAMINED, _NEVER_EXAMINED)
        return self._thorough or self._is_in_doubt or bool(target.dim <= affordable)

    def _examine(self, target: Target, search: Search) -> Curvature:
        """All directions, or else the latest one: that of any asymptote."""
        scales = np.sqrt(search.diagonal[: target.dim])
        if self._examines_all(target, search):
            axes = np.diag(scales)
        else:
            latest = search.steps[(search.pairs - 1) % len(search.steps), : target.dim]
            axes = (latest if latest.any() else scales)[None]
        curvature = measure(target, search.point.position[: target.dim], axes)
        self._evaluations += curvature.evaluations
        return curvature

    def _retraced(self, target: Target, search: Search) -> Search:
        """Climb, and take a random nudge. That stands in for the Hessian, and costs far less.

        No climb returns to a saddle after a nudge, or to the same point of a ridge.
        """
        if target.dim > _EXAMINED_IN_DOUBT:
            search = self._climb(target, search, _NEARLY_THERE, _FIRST_LEG)
            return self._nudged(target, search, np.sqrt(_NEARLY_THERE / target.dim))
        first = self._climb(target, search, _TOLERANCE, _FIRST_LEG)
        if self._examines_all(target, first):
            return first
        nudged = self._nudged(target, first, _NUDGE)
        second = self._climb(target, nudged, _TOLERANCE, _FIRST_LEG)
        gaps = np.abs(second.point.position - first.point.position) / np.sqrt(first.diagonal)
        self._is_in_doubt = nudged.point is first.point or not gaps.max() < _SAME_PLACE
        return first._replace(evaluations=second.evaluations) if self._is_in_doubt else second

    def _nudged(self, target: Target, search: Search, size: float) -> Search:
        spread = size * np.sqrt(search.diagonal[: target.dim])
        position = self._generator.normal(search.point.position[: target.dim], spread)
        return self._moved(target, search, position)

    def _higher_point(self, target: Target, search: Search, curvature: Curvature) -> Vector | None:
        """The best along Newton's step, and either way out of a saddle."""
        position = search.point.position[: target.dim]
        directions = [_newton_point(search, curvature) - position]
        if curvature.fault is not None and curvature.curves_up:
            directions += [curvature.fault, -curvature.fault]
        points = position + np.concatenate(np.multiply.outer(_LENGTHS, directions))
        values = target.values(points)
        self._evaluations += len(points)
        margin = 1e3 * _TOLERANCE + 1e-12 * abs(search.point.value)
        return points[np.argmax(values)] if values.max() > search.point.value + margin else None

    def _moved(self, target: Target, search: Search, position: Vector) -> Search:
        return _restarted(search, self._point(target, position))

    def _point(self, target: Target, position: Vector) -> Point:
        self._evaluations += 1
        return target.point(position)


def _restarted(search: Search, point: Point) -> Search:
    """It keeps what it has learnt, and stays where it is if the point has no density."""
    if not np.isfinite(point.value + point.gradient).all():
        point = search.point
    return search._replace(point=point, calm=np.int64(0), failures=np.int64(0))


def _is_pinched(search: Search, dim: int) -> bool:
    """Whether the density has narrowed until rounding takes over, as in the neck of a funnel."""
    resolution = _NARROWEST * (1.0 + np.abs(search.point.position[:dim]))
    return bool((search.diagonal[:dim] < resolution**2).any())


def _slopes(search: Search, axes: Vector) -> Vector:
    return np.asarray(axes @ search.point.gradient[: axes.shape[1]])


def _gain(search: Search, curvature: Curvature) -> float:
    if curvature.axes is None:
        return np.inf
    return float(np.sum(_slopes(search, curvature.axes) ** 2) / 2)


def _newton_point(search: Search, curvature: Curvature) -> Vector:
    if (axes := curvature.axes) is None:
        assert curvature.fault is not None
        return np.asarray(search.point.position[: len(curvature.fault)])
    return np.asarray(search.point.position[: axes.shape[1]] + _slopes(search, axes) @ axes)
