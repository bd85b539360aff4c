"""What the steps need to know about a discrete site's support."""

from dataclasses import dataclass
from enum import IntEnum, auto

from quincunx.model.site import Site
from quincunx.probability.arrays import Shape, is_traced
from quincunx.probability.combinators.censored import Censored
from quincunx.probability.combinators.truncated import Truncated
from quincunx.probability.constraints import Seating, without_independence
from quincunx.probability.constraints.counts import CountVector
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.discrete.base import Discrete
from quincunx.probability.families.discrete.categorical import Categorical
from quincunx.probability.wrappers import unwrapped


class Kind(IntEnum):
    """In order of the care that they take."""

    RANGE = auto()  # Consecutive whole numbers, of which neighbours are alike.
    CATEGORIES = auto()  # Consecutive whole numbers that are only names.
    IRREGULAR = auto()  # It may have gaps, or rules that tie elements together.
    TALLY = auto()  # Vectors of counts with a given sum.
    SEATING = auto()
    OPAQUE = auto()  # Irregular, and with no way to draw from it.


@dataclass(frozen=True, order=True)
class Structure:
    kind: Kind
    event_shape: Shape  # Of the smallest parts that are drawn independently.
    is_in_branch: bool
    has_traced_total: bool


def structure_of(site: Site, distribution: Distribution) -> Structure:
    core = unwrapped(distribution)
    support = without_independence(core.support)
    return Structure(
        _kind(core),
        core.event_shape,
        is_in_branch=any(level.kind == "cond" for level in site.levels),
        has_traced_total=isinstance(support, CountVector) and is_traced(support),
    )


def _kind(core: Distribution) -> Kind:
    support = without_independence(core.support)
    if isinstance(support, Seating):
        return Kind.SEATING
    if isinstance(support, CountVector):
        return Kind.TALLY
    if isinstance(core, Truncated | Censored):
        return _kind(unwrapped(core.base_dist))
    if isinstance(core, Discrete):
        return Kind.CATEGORIES if isinstance(core, Categorical) else Kind.RANGE
    if core.can_sample:
        return Kind.IRREGULAR
    return Kind.OPAQUE if support.event_dim else Kind.RANGE
