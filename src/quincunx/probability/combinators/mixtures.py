"""Finite mixtures, with the choice of component summed out."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric, Shape, append_axes
from quincunx.probability.combinators.base import any_within, check_part
from quincunx.probability.combinators.composite import Composite
from quincunx.probability.combinators.gradients import keeping_rank, refusing_weights
from quincunx.probability.combinators.supports import (
    count_atoms,
    has_atoms,
    is_known_connected,
    join,
)
from quincunx.probability.combinators.weights import Weights
from quincunx.probability.constraints import Constraint
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.discrete.categorical import Categorical
from quincunx.probability.families.discrete.categories import log_softmax
from quincunx.probability.wrappers import unexpanded
from quincunx.records import record


@record
class _Mixture(Composite):
    mixing_distribution: Distribution

    @property
    @abstractmethod
    def _components(self) -> Sequence[Distribution]: ...

    @abstractmethod
    def _weights(self) -> Weights: ...

    @abstractmethod
    def _draw_from(self, choice: Array, key: Array) -> Array:
        """One event from each chosen component."""

    @property
    def mixture_size(self) -> int:
        return int(np.shape(self._given_weights)[-1])

    @property
    def event_shape(self) -> Shape:
        return self._components[0].event_shape

    @property
    def can_sample(self) -> bool:
        return all(component.can_sample for component in self._components)

    def _prepare(self) -> None:
        if not isinstance(unexpanded(self.mixing_distribution), Categorical):
            found = getattr(self.mixing_distribution, "family", repr(self.mixing_distribution))
            raise ModelError(f"{self.family} needs a Categorical to mix with, not {found}.")
        for component in self._components:
            check_part(component, self.family)

    def _check_size(self, components: int, remedy: str = "") -> None:
        if components != self.mixture_size:
            raise ModelError(
                f"{self.family} has {self.mixture_size} weights, but {components} components."
                + remedy
            )
        super()._prepare()

    def _decompose(self) -> tuple[Weights, Sequence[Distribution]]:
        return self._weights(), self._components

    def _can_score(self, value: Numeric) -> Numeric:
        return True  # Each component knows its own support.

    def _log_density(self, value: Array) -> Numeric:
        weights = self._weights()
        value = weights.over_events(self.event_dim).spread(value)
        logs = [component._score(value) for component in self._components]
        if has_atoms(self.support) and not self.support.is_discrete:
            # Beside a probability, a density counts for nothing.
            atoms = [
                jnp.broadcast_to(count_atoms(component.support, value), np.shape(log))
                for component, log in zip(self._components, logs)
            ]
            most = weights.spread(weights.most(atoms))
            logs = [jnp.where(count == most, log, -math.inf) for count, log in zip(atoms, logs)]
        return weights.mix(logs)

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        choice_key, key = jax.random.split(key)
        draws = self._draw_from(self.mixing_distribution._simulate(choice_key, batch_shape), key)
        if self.support.is_discrete:
            return draws
        has_tails = not self.event_shape and all(map(_has_tails, self._components))
        if has_tails and is_known_connected(self._joined_support()):
            return keeping_rank(draws, self)
        return refusing_weights(f"this {self.family}'s weights", draws, self._given_weights)

    def _joined_support(self) -> Constraint:
        supports = self._supports()
        support = join(supports)
        if support is None:
            found = " and ".join(dict.fromkeys(f"'{each.describe()}'" for each in supports))
            raise ModelError(
                f"{self.family} cannot join the supports {found}. If their densities are on the "
                "same space, give MixtureGeneral a constraint that holds them all as support=."
            )
        return support

    def _supports(self) -> Sequence[Constraint]:
        return [component.support for component in self._components]

    @property
    def _categorical(self) -> Categorical:
        categorical = unexpanded(self.mixing_distribution)
        assert isinstance(categorical, Categorical)
        return categorical

    @property
    def _given_weights(self) -> Numeric:
        categorical = self._categorical
        return categorical.logits if categorical._has_logits else categorical.probs

    def _stacked_weights(self) -> Weights:
        are_logs, given = self._categorical._has_logits, jnp.asarray(self._given_weights)
        return Weights([log_softmax(given) if are_logs else given], are_logs, axis=-1)


@record
class MixtureSameFamily(_Mixture):
    """The components lie along the last batch axis of `component_distribution`."""

    component_distribution: Distribution

    @property
    def support(self) -> Constraint:
        return self._joined_support()

    @property
    def _components(self) -> Sequence[Distribution]:
        return (self.component_distribution,)

    def _prepare(self) -> None:
        super()._prepare()
        shape = self.component_distribution.batch_shape
        remedy = f" They lie along the last batch axis, and the batch shape is {shape}."
        self._check_size(shape[-1] if shape else 0, remedy)

    def _parameter_batch_shapes(self) -> dict[str, Shape]:
        return {
            "mixing_distribution": self.mixing_distribution.batch_shape,
            "each component": self.component_distribution.batch_shape[:-1],
        }

    def _weights(self) -> Weights:
        return self._stacked_weights()

    def _supports(self) -> Sequence[Constraint]:
        """One for each component, if the bounds differ among them."""
        support, axis = self.component_distribution.support, -1 - self.event_dim
        sizes = [np.shape(x)[axis] for x in jax.tree.leaves(support) if np.ndim(x) >= -axis]

        def of_component(index: int, bound: Numeric) -> Numeric:
            if np.ndim(bound) < -axis:
                return bound
            return bound[..., index % bound.shape[axis], *[slice(None)] * self.event_dim]

        return [
            jax.tree.map(lambda bound, index=index: of_component(index, bound), support)
            for index in range(max(sizes, default=0))
        ] or [support]

    def _draw_from(self, choice: Array, key: Array) -> Array:
        draws = self.component_distribution._simulate(key, (*choice.shape, self.mixture_size))
        index = choice.reshape(*choice.shape, *[1] * (1 + self.event_dim))
        return jnp.take_along_axis(draws, index, choice.ndim, mode="clip").squeeze(choice.ndim)

    # A mask needs one more axis for the components than for the weights.

    def validated(self, where: Numeric = True, *, for_density: bool = False) -> Self:
        if self.validate_args is False or self._is_validated:
            return self
        return self._with(
            mixing_distribution=self.mixing_distribution.validated(where),
            component_distribution=self.component_distribution.validated(append_axes(where, 1)),
            _is_validated=True,
        )

    def _gated(self, mask: Numeric) -> Self:
        mask = any_within(mask, self.batch_shape)
        return self._with(
            mixing_distribution=self.mixing_distribution._gated(mask),
            component_distribution=self.component_distribution._gated(append_axes(mask, 1)),
        )


@record
class MixtureGeneral(_Mixture):
    """A mixture of a list of distributions, which may be of different families and supports."""

    component_distributions: Sequence[Distribution]
    declared_support: Constraint | None

    def __init__(
        self,
        mixing_distribution: Distribution,
        component_distributions: Sequence[Distribution],
        *,
        support: Constraint | None = None,
        validate_args: bool | None = None,
    ) -> None:
        vars(self).update(
            mixing_distribution=mixing_distribution,
            component_distributions=component_distributions,
            declared_support=support,
            validate_args=validate_args,
        )
        self.__post_init__()

    @property
    def support(self) -> Constraint:
        return self.declared_support or self._joined_support()

    @property
    def _components(self) -> Sequence[Distribution]:
        return self.component_distributions

    def _prepare(self) -> None:
        if not isinstance(self.component_distributions, list | tuple):
            raise ModelError(
                "MixtureGeneral needs a list of distributions. For components along a batch "
                "axis, use MixtureSameFamily."
            )
        object.__setattr__(self, "component_distributions", tuple(self.component_distributions))
        super()._prepare()
        self._check_size(len(self._components))
        shapes = list(dict.fromkeys(component.event_shape for component in self._components))
        if len(shapes) > 1:
            raise ModelError(
                f"MixtureGeneral's components must have one event shape, but have {shapes[0]} "
                f"and {shapes[1]}."
            )
        if self.declared_support is None:
            self._joined_support()  # Raises now if there is none.

    def _parameter_batch_shapes(self) -> dict[str, Shape]:
        shapes = {f"component {k}": part.batch_shape for k, part in enumerate(self._components)}
        return {"mixing_distribution": self.mixing_distribution.batch_shape, **shapes}

    def _weights(self) -> Weights:
        stacked = self._stacked_weights()
        return Weights(jnp.unstack(stacked.values[0], axis=-1), stacked.are_logs)

    def _draw_from(self, choice: Array, key: Array) -> Array:
        keys = jax.random.split(key, self.mixture_size)
        draws, *others = (
            part._simulate(k, choice.shape) for part, k in zip(self._components, keys)
        )
        for index, other in enumerate(others, start=1):
            draws = jnp.where(append_axes(choice == index, self.event_dim), other, draws)
        return jnp.asarray(draws)


def _has_tails(distribution: Distribution) -> bool:
    family = type(unexpanded(distribution))
    return (family._tails, family._log_tails) != (Distribution._tails, Distribution._log_tails)
