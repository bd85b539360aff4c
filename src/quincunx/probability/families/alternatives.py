"""Attributes that may be given as parameters, and are otherwise computed when they are read."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.probability.arrays import Numeric, namespace
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.terms import float_type
from quincunx.probability.triangular import Scale, gram


class WithAlternatives(Distribution):
    """Only the one that was given is a leaf, and `vars` has None for the others."""

    _alternatives: ClassVar[tuple[str, ...]] = ()

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        return self._derived(name) if value is None and name in self._alternatives else value

    def _derived(self, name: str) -> Array:
        raise NotImplementedError


class WithScaleMatrix(WithAlternatives):
    """Its alternatives are a matrix, the inverse of that, and its Cholesky factor, in order."""

    @property
    def _scale(self) -> Scale:
        return Scale.from_one_of(*(vars(self)[name] for name in self._alternatives))

    def _derived(self, name: str) -> Array:
        matrix = gram(self._with_arrays()._scale.matrix)
        form = (jnp.asarray, jnp.linalg.inv, jnp.linalg.cholesky)[self._alternatives.index(name)]
        return jnp.asarray(form(matrix))


class WithGivenMean(Distribution):
    """A family with the parameter `mean`."""

    mean: Numeric = None  # Hides the base's property, which a field could not be stored behind.

    def _prepare(self) -> None:
        super()._prepare()
        if np.shape(self.mean) != self.batch_shape:  # Like every other family's mean.
            xp = namespace(self.mean)
            mean = xp.asarray(self.mean, float_type(self))
            object.__setattr__(self, "mean", xp.broadcast_to(mean, self.batch_shape))
