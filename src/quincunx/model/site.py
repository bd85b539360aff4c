"""The record of one statement in one run of a model."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from quincunx.probability.arrays import Numeric, Shape, namespace
from quincunx.probability.distribution import Distribution
from quincunx.probability.wrappers import included_by, unwrapped

IS_COUNTED = "is_counted"  # The note in which `Site.is_counted` leaves a loop or branch.
_NUMPYRO_KEYS = {"type": "kind", "fn": "distribution"}


@dataclass(frozen=True)
class Plate:
    """A named axis. `dim` counts from the right of the batch shape, so it is negative.

    An importer may also name the event's axes, which count from 0.
    """

    name: str
    size: int
    dim: int
    labels: tuple[Hashable, ...] | None = None
    subsample_size: int | None = None


@dataclass(frozen=True, eq=False)
class Level:
    """A loop or branch that a site is in."""

    kind: Literal["scan", "cond", "while_loop"]
    length: int = 1
    reverse: bool = False
    index: Array | None = None  # Of a loop's step.
    outside: object = None  # JAX's trace states around the body and in it.
    inside: object = None


@dataclass(frozen=True, eq=False)
class Site:
    """Handlers change a site by making another with `dataclasses.replace`."""

    name: str
    kind: Literal["sample", "deterministic", "factor"]
    location: str  # The user's file and line.
    plates: tuple[Plate, ...] = ()
    distribution: Distribution | None = None
    value: Numeric = None
    is_observed: bool = False
    lacks_observation: bool = False  # The statement said `obs=`, but what it passed was None.
    intervention: Numeric = None  # What the statement returns in place of the value.
    scale: Numeric = None
    key: Array | None = None
    levels: tuple[Level, ...] = ()  # Between the statement and the handler, outermost first.
    is_given: Numeric = None  # If the given values stop early: whether they reach this step.
    notes: Mapping[str, Numeric] = field(default_factory=dict)  # Stacked along with the value.

    @property
    def steps(self) -> Shape:
        """The axes that its loops will put before its value's."""
        return tuple(level.length for level in self.levels if level.kind == "scan")

    @property
    def indices(self) -> tuple[Array, ...]:
        """Which step each of its loops is at."""
        return tuple(level.index for level in self.levels if level.index is not None)

    @property
    def rank(self) -> int:
        """The number of axes of one step's value."""
        declared = 0 if self.distribution is None else len(self.distribution.shape())
        return max(declared, np.ndim(self.value))

    @property
    def batch_rank(self) -> int:
        return self.rank - (0 if self.distribution is None else self.distribution.event_dim)

    def key_at_step(self, key: Array) -> Array:
        """A different key for each step of its loops."""
        return reduce(jax.random.fold_in, self.indices, key)

    @property
    def place(self) -> str:
        """How messages refer to the site."""
        return f"site {self.name!r} ({self.location})"

    @property
    def axes(self) -> tuple[Plate | None, ...]:
        """The plate that each axis of the value runs along, if any."""
        shape = np.shape(self.value)
        event_dim = 0 if self.distribution is None else self.distribution.event_dim
        by_axis = {len(shape) - event_dim + plate.dim: plate for plate in self.plates}
        return tuple(
            by_axis[axis] if axis in by_axis and by_axis[axis].size == size else None
            for axis, size in enumerate(shape)
        )

    @property
    def is_counted(self) -> Numeric:
        """Which batch entries have a part that no mask leaves out. True if there is no mask."""
        if IS_COUNTED in self.notes or self.distribution is None:
            return self.notes.get(IS_COUNTED, True)
        if (included := included_by(self.distribution)) is True:
            return True
        moved = self.distribution.event_dim - unwrapped(self.distribution).event_dim
        return namespace(included).any(included, tuple(range(-min(moved, np.ndim(included)), 0)))

    def log_prob(self) -> Numeric:
        """What each batch entry adds to the model's log density, masked and scaled."""
        if self.distribution is None:
            return 0.0
        log_prob = self.distribution.log_prob(self.value)
        return log_prob if self.scale is None else self.scale * log_prob

    def __getitem__(self, key: str) -> Any:
        """Code written for NumPyro reads sites as dictionaries."""
        try:
            return getattr(self, _NUMPYRO_KEYS.get(key, key))
        except AttributeError:
            raise KeyError(key) from None
