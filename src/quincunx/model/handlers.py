"""The handlers. Each wraps a model, `seed(model, 0)`, or opens a block, `with seed(rng_seed=0)`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.errors import ModelError
from quincunx.model.observations import as_observed
from quincunx.model.site import Site
from quincunx.model.stack import Handler, Model
from quincunx.model.steps import share_of, with_value
from quincunx.probability.arrays import Numeric, as_float, as_numeric
from quincunx.probability.constraints import positive
from quincunx.probability.validation import errors_at, require


class trace(Handler):
    """Records the sites by name, in the order they run. As a context it yields that dictionary."""

    keeps_sites = scores_sites = True

    def __enter__(self) -> dict[str, Site]:
        super().__enter__()
        self.sites: dict[str, Site] = {}
        return self.sites

    def process(self, site: Site) -> Site:
        self._refuse_transformed(site)
        return site

    def finish(self, site: Site) -> None:
        if site.name in self.sites:
            raise ModelError(
                f"{site.place} repeats a name that was first used at "
                f"{self.sites[site.name].location}. Every site needs its own name: in a Python "
                "loop, put the index in the name, or use a plate or qx.scan."
            )
        self.sites[site.name] = site

    def get_trace(self, *args: Any, **kwargs: Any) -> dict[str, Site]:
        """Run the model and return its sites."""
        with self._fresh() as sites:
            self._model(*args, **kwargs)
        return sites


class seed(Handler):
    """Gives each sample site its own random key, derived from an integer or a JAX key."""

    def __init__(self, fn: Model | None = None, rng_seed: int | Array | None = None) -> None:
        super().__init__(fn)
        if rng_seed is None:
            raise ModelError("seed needs rng_seed: an integer or a JAX random key.")
        self.rng_seed = rng_seed
        self._sites_seen = 0

    def process(self, site: Site) -> Site:
        if site.kind != "sample" or site.key is not None:
            return site
        # Sites with values count too, so that fixing one leaves the others' noise as it was.
        self._sites_seen += 1
        if site.value is not None and site.is_given is None:
            return site
        self._refuse_transformed(site)
        root: Any = self.rng_seed
        if np.ndim(root) == 0 and jnp.issubdtype(getattr(root, "dtype", int), jnp.integer):
            root = jax.random.key(root)
        return replace(site, key=site.key_at_step(jax.random.fold_in(root, self._sites_seen)))


class _Lookup(Handler):
    """Finds values for sites, by name or by calling a function on each."""

    def __init__(
        self,
        fn: Model | None,
        data: Mapping[str, Numeric] | None,
        find: Callable[[Site], Numeric] | None,
    ) -> None:
        super().__init__(fn)
        if (data is None) == (find is None):
            name = type(self).__name__
            raise ModelError(f"{name} needs either data, a dictionary of values, or {name}_fn.")
        self.data, self._find = data or {}, find

    def _value_for(self, site: Site) -> Numeric:
        return self.data.get(site.name) if self._find is None else self._find(site)

    def _given(self, site: Site, value: Numeric) -> Site:
        if site.steps:
            self._refuse_transformed(site)
        return with_value(site, value)


class condition(_Lookup):
    """Turns sample sites into observations of the given values."""

    def __init__(
        self,
        fn: Model | None = None,
        data: Mapping[str, Numeric] | None = None,
        condition_fn: Callable[[Site], Numeric] | None = None,
    ) -> None:
        super().__init__(fn, data, condition_fn)

    def process(self, site: Site) -> Site:
        value = self._value_for(site) if site.kind == "sample" else None
        if value is None or site.distribution is None:
            return site
        with errors_at(site.place):
            value = as_observed(value, site.distribution)
        return replace(self._given(site, value), is_observed=True)


class substitute(_Lookup):
    """Sets the values of sample and deterministic sites, without marking them as observed."""

    def __init__(
        self,
        fn: Model | None = None,
        data: Mapping[str, Numeric] | None = None,
        substitute_fn: Callable[[Site], Numeric] | None = None,
    ) -> None:
        super().__init__(fn, data, substitute_fn)

    def process(self, site: Site) -> Site:
        value = None if site.kind == "factor" else self._value_for(site)
        return site if value is None else self._given(site, value)


class do(Handler):
    """Intervenes: the rest of the model sees the given values in place of those sites' own.

    Each site is still drawn and recorded under its name, but nothing depends on it.
    """

    def __init__(self, fn: Model | None = None, data: Mapping[str, Numeric] | None = None) -> None:
        super().__init__(fn)
        if data is None:
            raise ModelError("do needs data: a dictionary from site names to values.")
        self.data = data

    def process(self, site: Site) -> Site:
        value = self.data.get(site.name)
        if value is None or site.kind == "factor":
            return site
        with errors_at(site.place):
            value = as_numeric(value, "An intervention")
        return replace(site, intervention=share_of(site, value, site.rank, "The intervention"))


class block(Handler):
    """Hides sites from the handlers outside: all of them, unless one argument says which."""

    def __init__(
        self,
        fn: Model | None = None,
        hide_fn: Callable[[Site], bool] | None = None,
        hide: Collection[str] | None = None,
        *,
        expose: Collection[str] | None = None,
    ) -> None:
        super().__init__(fn)
        if sum(choice is not None for choice in (hide_fn, hide, expose)) > 1:
            raise ModelError("block takes only one of hide_fn, hide and expose.")
        if isinstance(hide, str) or isinstance(expose, str):
            raise ModelError("block takes a list of site names, not one string.")
        self.hide_fn, self.hide, self.expose = hide_fn, hide, expose

    def hides(self, site: Site) -> bool:
        if self.hide_fn is not None:
            return self.hide_fn(site)
        if self.hide is not None:
            return site.name in self.hide
        return self.expose is None or site.name not in self.expose


class mask(Handler):
    """Leaves out of the log density the batch entries where `mask` is false."""

    def __init__(self, fn: Model | None = None, mask: Numeric = True) -> None:
        super().__init__(fn)
        self.mask = mask

    def process(self, site: Site) -> Site:
        if site.distribution is None:
            return site
        included = share_of(site, self.mask, site.batch_rank, "The mask")
        with errors_at(site.place):
            return replace(site, distribution=site.distribution.mask(included))


class scale(Handler):
    """Multiplies log densities by a positive number, or by one for each batch entry."""

    def __init__(self, fn: Model | None = None, scale: Numeric = 1.0) -> None:
        super().__init__(fn)
        with errors_at():
            scale = as_float(scale, "A scale")
            self.scale = require(positive, scale, subject="A scale", name="scale")

    def process(self, site: Site) -> Site:
        if site.distribution is None:
            return site
        scale = share_of(site, self.scale, site.batch_rank, "The scale")
        return replace(site, scale=scale if site.scale is None else scale * site.scale)


class scope(Handler):
    """Puts `prefix` and `divider` before site names, so that a sub-model can be used twice."""

    def __init__(self, fn: Model | None = None, prefix: str = "", divider: str = "/") -> None:
        super().__init__(fn)
        self.prefix, self.divider = prefix, divider

    def process(self, site: Site) -> Site:
        return replace(site, name=f"{self.prefix}{self.divider}{site.name}")
