"""Handing a site in loops its share of an array that covers all their steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from quincunx.errors import ModelError
from quincunx.model.site import Level, Site
from quincunx.probability.arrays import Numeric, Shape, as_numeric, common_shape, namespace
from quincunx.probability.validation import errors_at
from quincunx.recording import new_input


def at_step(site: Site, stack: Callable[[], Numeric], shape: Shape, dtype: Any) -> Numeric:
    """This step's part of `stack()`, which has shape `site.steps + shape`.

    The function is called outside the loops, so that they take the array row by row. Indexing it
    inside would make the gradient's cost grow with the square of their length.
    """
    return _through(site.levels, stack, shape, dtype)


def share_of(site: Site, values: Numeric, rank: int, what: str) -> Numeric:
    """This step's part of `values`. With no more than `rank` axes they serve every step whole."""
    share, is_given = _share_so_far(site, values, rank, what)
    if is_given is not None:
        raise _wrong_length(site, values, what)
    return share


def with_value(site: Site, values: Numeric) -> Site:
    """The site with its part of `values`, which may stop before the loops do."""
    value, is_given = _share_so_far(site, values, site.rank, "Its value")
    if is_given is not None and site.distribution is None:
        raise _wrong_length(site, values, "Its value")
    return replace(site, value=value, is_given=is_given)


def _share_so_far(site: Site, values: Numeric, rank: int, what: str) -> tuple[Numeric, Numeric]:
    """The share, and whether `values` reach this step: None if they reach them all."""
    if not site.steps:
        return values, None
    with errors_at(site.place):
        values = as_numeric(values, what)
    if np.ndim(values) <= rank:
        _refuse_spreading(site, values, rank, what)
        return values, None
    lengths, shape = np.shape(values)[: len(site.steps)], np.shape(values)[len(site.steps) :]
    scans = [level for level in site.levels if level.kind == "scan"]
    if len(lengths) < len(scans) or not all(map(_can_continue, scans, lengths)):
        raise _wrong_length(site, values, what)
    if lengths == site.steps:
        return at_step(site, lambda: values, shape, values.dtype), None

    missing = [(0, steps - length) for steps, length in zip(site.steps, lengths)]
    pad = partial(namespace(values).pad, values, missing + [(0, 0)] * len(shape), mode="edge")
    is_given = np.pad(np.ones(lengths, bool), missing)
    return at_step(site, pad, shape, values.dtype), at_step(site, lambda: is_given, (), bool)


def _refuse_spreading(site: Site, values: Numeric, rank: int, what: str) -> None:
    """A series would broadcast along a step's axis of size 1, and every step would count it all."""
    declared = () if site.distribution is None else site.distribution.shape()
    step, given = common_shape(declared, np.shape(site.value)), np.shape(values)
    if step and given and step[rank - len(given)] == 1 < given[0] == site.steps[0]:
        raise ModelError(
            f"{site.place}: {what} has shape {given} and one step has shape {step}, so each of the "
            f"{given[0]} steps would take all of it. Drop the site's axis of size 1, or add it to "
            "the series."
        )


def _can_continue(level: Level, given: int) -> bool:
    return given == level.length or (0 < given < level.length and not level.reverse)


def _wrong_length(site: Site, values: Numeric, what: str) -> ModelError:
    is_reversed = any(level.reverse for level in site.levels)
    return ModelError(
        f"{site.place}: {what} has shape {np.shape(values)}, but the site is in loops of "
        f"{' by '.join(map(str, site.steps))} steps. Give it one row for each step."
        + (" A reversed scan cannot go on past the given steps." if is_reversed else "")
    )


def _through(
    levels: tuple[Level, ...], stack: Callable[[], Numeric], shape: Shape, dtype: Any
) -> Numeric:
    if not levels:
        return stack()
    *outer, level = levels
    outer_shape = (level.length, *shape) if level.kind == "scan" else shape
    return new_input(partial(_through, tuple(outer), stack, outer_shape, dtype), shape, dtype)
