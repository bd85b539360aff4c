"""The record of one statement in one run of a model."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jax import Array

from quincunx.probability.arrays import Numeric
from quincunx.probability.distribution import Distribution

_NUMPYRO_KEYS = {"type": "kind", "fn": "distribution"}


@dataclass(frozen=True)
class Plate:
    """A named batch axis. `dim` counts from the right of the batch shape, so it is negative."""

    name: str
    size: int
    dim: int
    labels: tuple[Hashable, ...] | None = None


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
