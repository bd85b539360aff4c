"""The distribution of what a generative function returns."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx import checks
from quincunx.errors import ModelError
from quincunx.model.custom import density
from quincunx.model.custom.batches import Ranks, batch_of, over_batch
from quincunx.model.custom.latent import Chart, Path
from quincunx.model.custom.nodes import Draw
from quincunx.model.custom.parameters import record_for_batch
from quincunx.model.custom.program import SEED_SHAPE, Function, Program
from quincunx.model.custom.supports import support_from
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape, gated, is_traced, split_shape
from quincunx.probability.combinators.supports import has_atoms
from quincunx.probability.constraints import Constraint
from quincunx.probability.distribution import Distribution
from quincunx.probability.transforms import Transform
from quincunx.probability.transforms.bijections import sampling_transform
from quincunx.probability.validation import errors_at
from quincunx.records import record, static


@record
class CustomDist(Distribution):
    """The distribution of `fn(*params)`, a function that calls `sample` and returns an array.

    The density is derived where the result determines the draws. Otherwise supply
    `log_prob(value, *params)`, and for a latent site perhaps `support`. Both functions are written
    for one member of the batch. `param_ndims` gives the number of axes that each parameter has in
    one member, or None for all that it has. Without it they are inferred.
    """

    arguments: tuple[Numeric, ...]
    given_support: Constraint | None
    program: Program = static()
    ranks: Ranks = static()

    def __init__(
        self,
        fn: Function,
        *params: Any,
        log_prob: Function | None = None,
        support: Constraint | None = None,
        param_ndims: int | Sequence[int | None] | None = None,
        validate_args: bool | None = None,
    ) -> None:
        with errors_at():
            _check_options(fn, log_prob, support)
        with _checking(validate_args):
            program, arguments, ranks = record_for_batch(fn, log_prob, params, param_ndims)
        vars(self).update(
            arguments=arguments,
            given_support=support,
            program=program,
            ranks=ranks,
            validate_args=validate_args,
        )
        self.__post_init__()

    def _prepare(self) -> None:
        if self.given_support is not None and self.given_support.event_dim > self.event_dim:
            raise ModelError(
                f"A CustomDist with event shape {self.event_shape} cannot have values that are "
                f"{self.given_support.describe()}."
            )

    def validated(self, where: Numeric = True, *, for_density: bool = False) -> Self:
        """What is computed inside the function is checked when that runs."""
        if where is True and not (self.validate_args is False or self._is_validated):
            for marker in self.program.markers.values():
                marker.check(self.arguments)
        return super().validated(where, for_density=for_density)

    def __repr__(self) -> str:
        return f"CustomDist(batch_shape={self.batch_shape}, event_shape={self.event_shape})"

    @property
    def batch_shape(self) -> Shape:
        return batch_of(list(map(np.shape, self.arguments)), self.ranks) or ()

    @property
    def event_shape(self) -> Shape:
        return self.program.shape

    @property
    def support(self) -> Constraint:
        if "_support" not in vars(self):
            found = self.given_support or self._derived_support()
            vars(self)["_support"] = constraints.widen(found, self.event_dim)
        support: Constraint = vars(self)["_support"]
        return support

    def _derived_support(self) -> Constraint:
        (result,) = self.program.graph.outputs
        if isinstance(result, Draw) and not result.marker.has_traced_support:
            return result.marker.blank_support
        facts = self.program.facts_given(self.arguments)[result]
        return support_from(facts if facts.low < facts.high else self.program.facts[result])

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        return _call(_simulate, self, key, batch_shape=batch_shape)

    def _score(self, value: Numeric) -> Numeric:
        """A derived density knows its own support."""
        if self._unconstrained is not None and self._chart is not None:
            return self._path(self._unconstrained).log_density
        if self._is_derived and self.given_support is None:
            return self._log_density(value)
        return super()._score(value)

    def _log_density(self, value: Array) -> Numeric:
        score = density.log_density if self._is_derived else density.supplied
        return self._evaluated(score, value)

    def _tails(self, value: Numeric) -> tuple[Array, Array]:
        return self._evaluated(density.log_cdf, value), self._evaluated(density.log_sf, value)

    def _evaluated(self, function: Function, value: Numeric) -> Any:
        is_data = tuple(not is_traced(x) for x in (value, *self.arguments))
        return _call(_evaluate, self, value, function=function, is_data=is_data)

    @property
    def _is_derived(self) -> bool:
        return self.program.terms_shape is None

    @property
    def _chart(self) -> Chart | None:
        if not self._is_derived or self.given_support is not None:
            return None
        chart = _chart_of(self.program, jnp.result_type(float))
        return chart if chart.is_complete else None

    @property
    def _bijection(self) -> Transform:
        if self._chart is not None:
            return _FromDraws(self)
        if has_atoms(self._derived_support() if self._is_derived else self.support):
            raise ModelError(
                "A latent CustomDist cannot be sampled by following gradients if single values "
                "have probabilities of their own, as clipping and discrete draws give them. "
                "Observe it with obs=, or make its draws in the model itself. A log_prob= for "
                "one that has no such values needs a support= too."
            )
        return sampling_transform(self.support)

    def _path(self, x: Array) -> Path:
        path: Path = _call(_follow, self, x)
        return path

    def _gated(self, mask: Numeric) -> Self:
        x = self._unconstrained
        return self._with(
            arguments=tuple(map(partial(gated, mask), self.arguments, self.ranks)),
            _unconstrained=x if x is None else gated(mask, x, self._bijection.domain.event_dim),
        )

    def _over_batch(self, function: Callable[..., Any], first: Numeric, rank: int) -> Any:
        types = self.program.argument_types
        arguments = [jnp.asarray(x, like.dtype) for x, like in zip(self.arguments, types)]
        return over_batch(function, [first, *arguments], (rank, *self.ranks))


def _check_options(fn: object, log_prob: object, support: object) -> None:
    if not callable(fn):
        raise ModelError(f"CustomDist's first argument must be a function, but it is {fn!r}.")
    if not (log_prob is None or callable(log_prob)):
        raise ModelError(f"CustomDist's log_prob must be a function, but it is {log_prob!r}.")
    if not isinstance(support, Constraint | None):
        raise ModelError(
            f"CustomDist's support must be one of distributions.constraints, but it is {support!r}."
        )


def _checking(validate_args: bool | None) -> Any:
    return checks.raising(checks.raising.value and validate_args is not False)


def _call(method: Function, distribution: CustomDist, *args: Any, **options: Any) -> Any:
    """A failed check raises its own error if the call is not itself being traced."""
    leaves, structure = jax.tree.flatten(distribution)
    with checks.original_errors(), _checking(distribution.validate_args):
        return jax.block_until_ready(_compiled(method, structure, **options)(leaves, *args))


@lru_cache(maxsize=64)
def _compiled(method: Function, structure: Any, **options: Any) -> Function:
    """Given the structure as an argument, JAX would keep thousands, with their programs' data."""
    return jax.jit(lambda leaves, *args: method(structure.unflatten(leaves), *args, **options))


def _simulate(distribution: CustomDist, key: Array, batch_shape: Shape) -> Any:
    words = jax.random.bits(key, (*batch_shape, *SEED_SHAPE), np.uint32)
    return distribution._over_batch(distribution.program.simulate, words, len(SEED_SHAPE))


def _evaluate(distribution: CustomDist, value: Array, function: Function, is_data: Any) -> Any:
    program = distribution.program
    for_one = partial(function, program, is_data)
    result = distribution._over_batch(for_one, value, len(program.shape))
    return result.astype(program.dtype) if jnp.issubdtype(program.dtype, jnp.floating) else result


def _follow(distribution: CustomDist, x: Array) -> Any:
    assert distribution._chart is not None
    return distribution._over_batch(distribution._chart.forward, x, 1)


@lru_cache(maxsize=32)
def _chart_of(program: Program, _float_type: Any) -> Chart:
    return Chart(program)


@record
class _FromDraws(Transform):
    """From one vector of the unconstrained values of all the draws."""

    distribution: CustomDist

    @property
    def domain(self) -> Constraint:
        return constraints.real_vector

    @property
    def codomain(self) -> Constraint:
        return self.distribution.support

    def forward(self, x: Numeric) -> tuple[Numeric, Numeric]:
        path = self.distribution._path(x)
        return path.value, path.log_jacobian

    def inverse(self, y: Numeric) -> tuple[Numeric, Numeric]:
        x = self.distribution._over_batch(self._chart.inverse, y, self.distribution.event_dim)
        return x, -self.forward(x)[1]

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], *self.distribution.event_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*split_shape(shape, self.distribution.event_dim)[0], self._chart.size)

    @property
    def _chart(self) -> Chart:
        assert self.distribution._chart is not None
        return self.distribution._chart
