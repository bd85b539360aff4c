"""The search for a mode, from starts that keep it out of funnels."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from quincunx.errors import ModelError
from quincunx.optimize.ascent import Summit, Verdict, ascend
from quincunx.optimize.target import Target, Vector
from quincunx.variational.advi.stages import Stages
from quincunx.variational.proposal import Task

_MOST_STARTS = 3
_SAME_HEIGHT = 1e-4
_ROUGH_TOLERANCE, _MOST_GRADIENTS = 0.3, 10_000  # For ADVI.


def find_mode(task: Task, target: Target, max_iterations: int, *, thorough: bool = False) -> Summit:
    """Climb `target` from one start, and from others if that meets a dead end.

    The whole Hessian is examined if that is cheap, or if `thorough`.
    """
    tried: list[Vector] = []
    ends: list[Summit] = []
    spent = 0
    for _ in range(_MOST_STARTS):
        if ends and ends[-1].verdict is Verdict.RISING and not spent:
            start, spent = _central_point(task)
        else:
            with target.helped():
                (start,) = task.starts(1)
        if any(np.array_equal(start, earlier) for earlier in tried):
            break
        end = ascend(target, start, task.generator, task.report, max_iterations, thorough)
        if not thorough and any(_confirms(earlier, end) for earlier in ends):
            end = replace(end, verdict=Verdict.MODE)
        tried.append(start)
        ends.append(end)
        if end.verdict in (Verdict.MODE, Verdict.UNFINISHED):
            break
    best = _best(ends)
    task.report(best.iterations, best.iterations)
    return replace(best, evaluations=spent + sum(end.evaluations for end in ends))


def _central_point(task: Task) -> tuple[Vector, int]:
    """The mean of a rough ADVI fit, and the gradients that it took.

    From afar, a centred hierarchy's easiest gain is to shrink its scale, past any proper mode. The
    ELBO counts volume as well as height, so it has no such way up.
    """
    quiet = Task(task.target, task.draws, task.generator, task.starts)
    stages = Stages(quiet, _ROUGH_TOLERANCE, _MOST_GRADIENTS)
    with suppress(ModelError):  # The posterior is improper.
        stages.run(full_rank=False)
        if np.isfinite(task.target.evaluate(stages.gaussian.mean[None])[1]).all():
            return stages.gaussian.mean, stages.densities.spent
    return task.starts(1)[0], stages.densities.spent


def _confirms(first: Summit, second: Summit) -> bool:
    """Two searches that kinks had stopped short would not have stopped at the same height."""
    are_rough = first.verdict is second.verdict is Verdict.ROUGH
    return are_rough and abs(first.value - second.value) < _SAME_HEIGHT


def _best(ends: list[Summit]) -> Summit:
    """The highest, but the neck of a funnel is higher than any mode and holds no mass."""
    if ends[-1].verdict is Verdict.MODE:
        ends = [end for end in ends if end.verdict is not Verdict.RISING]
    return max(ends, key=lambda end: end.value + _SAME_HEIGHT * (end.verdict is Verdict.MODE))
