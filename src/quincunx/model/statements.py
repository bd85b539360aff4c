"""The statements that a model is written with."""

import operator
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, SupportsIndex, TypeVar

import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx.errors import ModelError, user_location
from quincunx.model.observations import as_observed
from quincunx.model.shapes import expand_to_plates
from quincunx.model.site import Plate, Site
from quincunx.model.stack import active_plates, run_site, subsampler
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, Shape, as_numeric, is_traced
from quincunx.probability.distribution import Distribution
from quincunx.probability.validation import errors_at, require
from quincunx.records import record
from quincunx.tables.columns import plate_labels

_Value = TypeVar("_Value")


class _Omitted:
    """Means the same as None, but lets a fit notice `obs=y` when `y` was never supplied."""

    def __repr__(self) -> str:
        return "None"


_OMITTED = _Omitted()


def sample(name: str, d: Distribution, obs: Numeric = _OMITTED) -> Numeric:
    """Declare a random variable with distribution `d`, observed to be `obs` unless that is None."""
    value = None if obs is _OMITTED else obs
    site = Site(
        _checked_name(name),
        "sample",
        user_location(),
        active_plates.get(),
        value=value,
        is_observed=value is not None,
        lacks_observation=obs is None,
    )
    if not isinstance(d, Distribution):
        raise ModelError(
            f"{site.place} needs a distribution from quincunx.distributions, such as "
            f"Normal(0.0, 1.0), but was given {d!r}."
        )
    if value is not None:
        with errors_at(site.place):
            value = as_observed(value, d)
    return run_site(replace(site, distribution=expand_to_plates(site, d), value=value))


def deterministic(name: str, x: _Value) -> _Value:
    """Record `x` with the draws, and return it."""
    site = Site(_checked_name(name), "deterministic", user_location(), active_plates.get(), value=x)
    result: _Value = run_site(site)
    return result


def factor(name: str, logp: Numeric) -> None:
    """Add every element of `logp`, broadcast over the enclosing plates, to the log density."""
    site = Site(_checked_name(name), "factor", user_location(), active_plates.get())
    with errors_at(site.place):
        site = replace(site, value=as_numeric(logp, "A factor"), is_observed=True)
    run_site(replace(site, distribution=expand_to_plates(site, Factor())))


class plate:
    """A context whose sites are independent along one batch axis. It yields the indices.

    Give it a size, labels for the summary to use, or a categorical column for its categories.
    Without `dim` it takes the rightmost batch axis that no enclosing plate has. With
    `subsample_size`, ADVI works on so many rows at a time, and the model must index its data by
    what the plate yields. All else uses every row.
    """

    def __init__(
        self,
        name: str,
        size_or_labels: SupportsIndex | Iterable[Hashable],
        dim: int | None = None,
        *,
        subsample_size: SupportsIndex | None = None,
    ) -> None:
        self.name, self.dim = _checked_name(name), dim
        self._place = f"plate {name!r} ({user_location()})"
        with errors_at(self._place):
            self.size, self.labels = _size_and_labels(size_or_labels)
            self.subsample_size = _checked_subsample_size(subsample_size, self.size)
        if dim is not None and dim >= 0:
            raise ModelError(f"{self._place}: dim must be negative, but it is {dim}.")

    def __enter__(self) -> NDArray[np.int_]:
        enclosing = active_plates.get()
        taken = {outer.dim: outer.name for outer in enclosing}
        if self.name in taken.values():
            raise ModelError(f"{self._place} is inside another plate of the same name.")
        if self.dim in taken:
            raise ModelError(
                f"{self._place} asks for dim {self.dim}, which plate {taken[self.dim]!r} has."
            )
        dim = self.dim or max(set(range(-len(taken) - 1, 0)) - set(taken))
        entered = Plate(self.name, self.size, dim, self.labels, self.subsample_size)
        if self.subsample_size and (choose_rows := subsampler.get()):
            rows: NDArray[np.int_] = choose_rows(entered)
            entered = replace(entered, size=len(rows), labels=None)
        else:
            rows = np.arange(self.size)
        active_plates.set((*enclosing, entered))
        return rows

    def __exit__(self, *exception: object) -> None:
        active_plates.set(active_plates.get()[:-1])


@record
class Factor(Distribution):
    """Scores a value as itself, so that plates, masks and scales treat a factor like any site."""

    support = constraints.extended_real

    def observable(self, value: Numeric, *, name: str = "value", where: Numeric = True) -> Numeric:
        return require(self.support, value, subject="A factor", name=name, where=where)

    def _log_density(self, value: Array) -> Numeric:
        return value

    def _draw(self, key: Array, batch_shape: Shape) -> Numeric:
        raise ModelError("A factor cannot be sampled.")


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise ModelError(
            f"{user_location()}: A statement's first argument is its name, but it is {name!r}."
        )
    return name


def _checked_subsample_size(given: Any, size: int) -> int | None:
    """None if that leaves no row out, as when a model predicts for a few new rows."""
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < 1:
        raise ModelError(f"Its subsample_size must be a whole number above 0, not {given!r}.")
    return int(given) if given < size else None


def _size_and_labels(given: Any) -> tuple[int, tuple[Hashable, ...] | None]:
    if is_traced(given):
        raise ModelError(
            "Its size must be known before the model runs. Compute it with NumPy, not jax.numpy."
        )
    if (categories := plate_labels(given)) is not None:
        return len(categories), categories
    if (
        isinstance(given, Iterable)
        and not isinstance(given, str)
        and getattr(given, "ndim", 1) == 1
    ):
        labels = tuple(given.tolist() if hasattr(given, "tolist") else given)
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        if repeated:
            raise ModelError(
                f"Its labels must differ, but {repeated[0]!r} is repeated. If they are groups, "
                "make the column categorical, as with astype('category'). For a size, use len()."
            )
        return len(labels), labels
    try:
        size = operator.index(given)
    except TypeError:
        raise ModelError(f"It needs a whole number or a list of labels, not {given!r}.") from None
    if size < 0:
        raise ModelError(f"Its size must not be negative, but it is {size}.")
    return size, None
