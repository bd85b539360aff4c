"""Handing a posterior's draws to the latent sites of a model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx.errors import ModelError, QuincunxError
from quincunx.model.site import Site
from quincunx.model.steps import at_step
from quincunx.probability.arrays import Shape
from quincunx.recording import new_input
from quincunx.results.posterior import Posterior
from quincunx.results.prediction.groups import NEW, Axes, Groups, Places
from quincunx.wording import quoted, suggestion

Draws = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Contents:
    """What a run of a model needs to know of a posterior: all but the numbers."""

    shapes: Mapping[str, Shape]
    is_fit: bool  # Or else a dictionary, which need have no more than the shapes.
    labels: Mapping[str, Axes]
    categories: Mapping[str, Any] | None
    omitted: Collection[str]
    observed: Collection[str]


def unpacked(posterior: Posterior | Mapping[str, Any]) -> tuple[Contents, Draws]:
    if not isinstance(posterior, Posterior | Mapping):
        raise QuincunxError(
            "posterior must be the result of a fit, or a dictionary of draws by site, but it is of "
            f"type {type(posterior).__name__}."
        )
    draws = {name: np.asarray(posterior[name]) for name in posterior}
    contents = Contents(
        {name: values.shape for name, values in draws.items()},
        isinstance(posterior, Posterior),
        getattr(posterior, "labels", {}),
        getattr(posterior, "categories", None),
        getattr(posterior, "omitted", ()),
        getattr(posterior, "observed", ()),
    )
    return contents, draws


class Fitted:
    """Gives a site its fitted value as a `new_input`, whose source is the site's name.

    In a dictionary, what comes before a site's own axes is (chain, draw), or (draw,), or nothing.
    """

    def __init__(self, contents: Contents, groups: Groups, redraw: Collection[str]) -> None:
        self._contents, self._groups, self._redraw = contents, groups, redraw
        self._sizes: dict[str, Shape] = {}  # The leading axes of the draws that have been used.
        self._whole: set[str] = set()  # Those of them that must be whole numbers.

    def __call__(self, site: Site) -> Site:
        contents, name = self._contents, site.name
        assert site.distribution is not None
        if name in self._redraw or self._is_observation(site):
            return site
        if name not in contents.shapes:
            raise ModelError(self._lacking(site))
        given, step_shape, dtype = contents.shapes[name], site.distribution.shape(), _type_for(site)
        leading = (
            2 if contents.is_fit else min(max(len(given) - len(site.steps + step_shape), 0), 2)
        )
        self._sizes[name], shape = given[:leading], given[leading:]
        if dtype is np.int64:
            self._whole.add(name)
        changed = self._groups.match(site, shape, contents.labels.get(name))
        value = at_step(site, partial(_rearranged, name, shape, dtype, changed), step_shape, dtype)
        if (is_known := _known(changed, site.steps, len(step_shape))).all():
            return replace(site, value=value)
        is_given = at_step(site, lambda: is_known, is_known.shape[len(site.steps) :], bool)
        return replace(site, value=value, is_given=is_given)

    def check(self, sites: dict[str, Site], observed: Collection[str]) -> None:
        """Of the names in the options, once the model has run."""
        names = [name for name, site in sites.items() if site.kind == "sample"]
        for name in (name for name in self._redraw if name not in names):
            raise ModelError(
                f"redraw has {name!r}, but the model draws no such site.{suggestion(name, names)}"
            )
        self._groups.check(sites, observed)

    @property
    def size(self) -> tuple[int, int | None]:
        """The numbers of chains and of draws in each, once the model has run. A point has None."""
        if self._contents.is_fit:
            sizes = {shape[:2]: name for name, shape in self._contents.shapes.items()}
        else:
            sizes = {size: name for name, size in self._sizes.items() if size}
        if len(sizes) > 1:
            found = " and ".join(f"{name!r} has {size}" for size, name in sizes.items())
            raise ModelError(f"Every site needs the same numbers of chains and draws, but {found}.")
        if 0 in (size := next(iter(sizes), ())):
            raise QuincunxError("The posterior has no draws to predict from.")
        return (size[0] if len(size) == 2 else 1), (size[-1] if size else None)

    def stack(self, name: str, values: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
        """Evenly spaced draws of a site, with the chains end to end."""
        kind, leading = values.dtype.kind, self._sizes[name]
        if kind not in "biuf" or (kind == "f" and name in self._whole and (values % 1 != 0).any()):
            wanted = "whole numbers" if name in self._whole else "numbers"
            raise ModelError(f"The posterior's draws of {name!r} must all be {wanted}.")
        shape, (chains, count) = values.shape[len(leading) :], size
        if leading != size:
            values = values.reshape((1, 1, *leading)[-2:] + shape)
            if (length := values.shape[1]) != count:
                values = values[:, np.arange(count) * length // count]
            values = np.broadcast_to(values, size + shape)
        return values.reshape(chains * count, *shape)

    def _is_observation(self, site: Site) -> bool:
        """Of a site that has no value now. A fit may have been told to treat it as an unknown."""
        contents, name = self._contents, site.name
        if contents.is_fit and (name in contents.shapes or name in contents.omitted):
            return False
        return site.lacks_observation or name in contents.observed

    def _lacking(self, site: Site) -> str:
        names = list(map(str, self._contents.shapes))
        if site.name in self._contents.omitted:
            reason = "the fit did not store it. Add it to `sites` and fit again."
        else:
            hint = suggestion(site.name, (name for name in names if name not in self._sizes))
            reason = f"it is none of the posterior's sites, which are: {quoted(names)}.{hint}"
        return (
            f"{site.place} is latent, but {reason} To draw it from its distribution in the model, "
            f"pass redraw=[{site.name!r}]."
        )


def _type_for(site: Site) -> Any:
    """Labels must be integers to serve as indices, but in an idle branch they are NaN."""
    assert site.distribution is not None
    is_in_branch = any(level.kind == "cond" for level in site.levels)
    return np.int64 if site.distribution.support.is_discrete and not is_in_branch else np.float64


def _rearranged(name: str, shape: Shape, dtype: Any, changed: dict[int, Places]) -> Array:
    value = new_input(name, shape, dtype)
    for axis, places in changed.items():
        value = jnp.take(value, np.maximum(places, 0), axis, mode="clip")
    return value


def _known(changed: dict[int, Places], steps: Shape, rank: int) -> NDArray[np.bool_]:
    """Which entries the fit has. It has every step, and broadcasts to the shape of one."""
    known = np.ones(steps + (1,) * rank, bool)
    for axis, places in changed.items():
        known = known & (places != NEW).reshape(-1, *(1,) * (known.ndim - axis - 1))
    return known
