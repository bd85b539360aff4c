"""Marking the draws in a recording, so that they can be both simulated and found again."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from quincunx.model.handlers import seed
from quincunx.model.site import Site
from quincunx.probability.arrays import Numeric, is_traced
from quincunx.probability.constraints import Constraint, bounds, without_independence
from quincunx.probability.distribution import Distribution
from quincunx.probability.validation import errors_at, require
from quincunx.probability.wrappers import MaskedDistribution

SAMPLER = "quincunx_sampler"  # The name of the calls that make the draws.


class End(NamedTuple):
    """A bound on a draw's elements: a number, unless it is the parameter at `operand`."""

    number: float
    operand: int | None = None


@dataclass(frozen=True, eq=False)
class Marker:
    """A sample statement, less the traced parameters of its distribution, which are operands."""

    place: str
    structure: Any
    leaves: tuple[Numeric, ...]  # None for each operand.
    arguments: tuple[int | None, ...]  # Those that operands are, if the draw is sure to be made.
    blank_support: Constraint  # It tells what kind of set this is, but its bounds may be None.
    has_traced_support: bool
    low: End
    high: End

    def distribution(self, operands: Sequence[Numeric]) -> Distribution:
        supply = iter(operands)
        leaves = [next(supply) if leaf is None else leaf for leaf in self.leaves]
        rebuilt: Distribution = self.structure.unflatten(leaves)
        return rebuilt

    def check(self, arguments: Sequence[Numeric]) -> None:
        """Raise now for invalid parameters that are the program's arguments, and are known."""
        operands = [None if i is None else arguments[i] for i in self.arguments]
        parts = [self.distribution([None if is_traced(x) else x for x in operands])]
        with errors_at(self.place):
            for part in parts:
                parts += [] if isinstance(part, MaskedDistribution) else part._parts
                for name, value, constraint in part._parameters():
                    if value is not None:
                        require(constraint, value, subject=f"{part.family}'s {name}", name=name)


class Marking(seed):
    """Passes each draw and its operands through a call of `jit` that is named for its marker."""

    def __init__(self, key: Array, arguments: Sequence[Array]) -> None:
        super().__init__(rng_seed=key)
        self._positions = {id(x): position for position, x in enumerate(arguments)}
        self.markers: dict[str, Marker] = {}
        self.reweighting: str | None = None  # A site that scores something other than a draw.

    def process(self, site: Site) -> Site:
        if site.is_observed or site.scale is not None:
            what = "a factor" if site.kind == "factor" else "observed or scaled"
            self.reweighting = f"{site.place} is {what}, which simulation takes no account of"
        is_ours = site.value is None and site.key is None
        site = super().process(site)
        if site.distribution is None or not is_ours:
            return site
        is_sure = all(level.kind == "scan" for level in site.levels)
        positions = self._positions if is_sure else {}
        marker, operands = _marker_for(site.place, site.distribution, positions)

        def draw(key: Array, *operands: Array) -> Array:
            with errors_at(marker.place):
                return marker.distribution(operands).sample(key)

        def mark(value: Array, *_: Array) -> Array:
            return value.copy()

        # Two calls, because qx.cond writes out any call that has a check in it.
        draw.__name__, mark.__name__ = SAMPLER, f"quincunx_marker_{len(self.markers)}"
        self.markers[mark.__name__] = marker
        value = jax.jit(mark)(jax.jit(draw)(site.key, *operands), *operands)
        checked_in_the_call = site.distribution._with(_is_validated=True)
        return replace(site, value=value, distribution=checked_in_the_call)


def _marker_for(
    place: str, distribution: Distribution, positions: Mapping[int, int]
) -> tuple[Marker, list[Array]]:
    leaves, structure = jax.tree.flatten(distribution)
    operands = [leaf for leaf in leaves if is_traced(leaf)]

    def end(bound: Numeric, sign: int) -> End:
        if not is_traced(bound):
            return End(sign * float(np.max(sign * np.asarray(bound), initial=-math.inf)))
        return End(sign * math.inf, next((i for i, x in enumerate(operands) if x is bound), None))

    support = distribution.support
    low, high = bounds(without_independence(support))
    blank = jax.tree.map(lambda leaf: None if is_traced(leaf) else leaf, support)
    known = tuple(None if is_traced(leaf) else leaf for leaf in leaves)
    ends = end(low, -1), end(high, 1)
    arguments = tuple(positions.get(id(x)) for x in operands)
    return Marker(place, structure, known, arguments, blank, is_traced(support), *ends), operands
