"""Why a search did not end at a mode, in plain words."""

from collections.abc import Callable

import numpy as np

from quincunx.optimize.ascent import Summit, Verdict

_MOST_NAMED = 3

_REASONS = {
    Verdict.UNFINISHED: (
        "The search had not converged after {iterations:,} iterations, in which {names} moved "
        "farthest. Raise max_iterations. If the log density then keeps rising, it is unbounded and "
        "has no mode, as when the scale of a centred hierarchy shrinks to zero."
    ),
    Verdict.RISING: (
        "The search did not converge: it could go no farther although the log density, at "
        "{value:.6g}, was still rising, and {names} had moved farthest. The density may be "
        "unbounded, and so have no mode. That happens when the scale of a centred hierarchy "
        "shrinks to zero: write the effects as mean + scale * z. Otherwise it has a kink or a jump "
        "there, or is NaN just beyond: give the parameters priors whose supports rule that out."
    ),
    Verdict.LEVEL: (
        "The search did not converge to a single mode: the log density stays level, or keeps "
        "creeping up, as {names} changes. The data do not determine that, so give it a proper "
        "prior or remove it."
    ),
    Verdict.ROUGH: (
        "The search may not have converged: it stopped on a kink or a jump in the log density, "
        "near which the slopes along {names} fit no Hessian. A Laplace prior, abs and max all make "
        "kinks. Compare the log densities from other seeds, or use a smooth form."
    ),
    Verdict.SADDLE: (
        "The search did not converge to a mode: it stopped at a saddle, where the log density "
        "curves upwards along {names}. Pass other initial_values, or another seed."
    ),
}


def explain(summit: Summit, name_of: Callable[[int], str]) -> str:
    assert summit.fault is not None
    names = leading_names(summit.fault, name_of)
    return _REASONS[summit.verdict].format(
        names=names, value=summit.value, iterations=summit.iterations
    )


def leading_names(direction: np.ndarray, name_of: Callable[[int], str]) -> str:
    """Of the coordinates that make up most of a direction."""
    sizes = np.nan_to_num(np.abs(direction))
    leading = np.argsort(-sizes, kind="stable")[:_MOST_NAMED]
    names = (repr(name_of(at)) for at in leading if sizes[at] >= sizes[leading[0]] / 3)
    return " with ".join(dict.fromkeys(names))
