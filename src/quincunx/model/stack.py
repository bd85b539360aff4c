"""The active handlers, and the passage of a site through them.

The stack is an immutable tuple in a context variable, so each thread and task has its own.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
from jax.extend.core import get_opaque_trace_state

from quincunx.errors import ModelError
from quincunx.model.shapes import check_value_shape
from quincunx.model.site import Plate, Site
from quincunx.probability.arrays import Numeric, as_numeric
from quincunx.probability.validation import deferring_checks, errors_at

Model = Callable[..., Any]

_handlers: ContextVar[tuple["Handler", ...]] = ContextVar("handlers", default=())
active_plates: ContextVar[tuple[Plate, ...]] = ContextVar("plates", default=())
# Chooses the rows of plates that have a `subsample_size`. Without it they have all their rows.
subsampler: ContextVar[Callable[[Plate], Numeric] | None] = ContextVar("subsampler", default=None)


class Handler:
    """Changes the sites that run inside it. It wraps a function, or is a context manager.

    A site goes through `process` from the innermost handler outwards, gets its value, and is then
    shown to the same handlers' `finish`.
    """

    keeps_sites = False  # Whether `finish` needs the sites of loops,
    scores_sites = False  # and their log densities.

    def __init__(self, fn: Model | None = None) -> None:
        if fn is not None and not callable(fn):
            raise ModelError(
                f"The first argument of {type(self).__name__} is the model to wrap, but it is "
                f"{fn!r}. In a with statement, pass the other arguments by keyword."
            )
        self.fn = fn
        if fn is not None:
            self.__wrapped__ = fn  # So that inspect.signature finds the model's parameters.

    def process(self, site: Site) -> Site:
        return site

    def hides(self, site: Site) -> bool:
        """Whether to keep the site from the handlers outside this one."""
        return False

    def finish(self, site: Site) -> None:
        """See the completed site."""

    def detains(self, site: Site, outer: list["Handler"]) -> bool:
        """Whether to take over showing the completed site to the `outer` handlers."""
        return False

    def __enter__(self) -> Any:
        self._trace_state = jax_trace()
        _set_handlers((*_handlers.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _set_handlers(_handlers.get()[:-1])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._fresh():
            return self._model(*args, **kwargs)

    @property
    def _model(self) -> Model:
        if self.fn is None:
            raise ModelError(f"This {type(self).__name__} handler wraps no model to call.")
        return self.fn

    def _fresh(self) -> Self:
        """Each call gets its own state, so that calls repeat exactly and may run at once."""
        return copy.copy(self)

    def _refuse_transformed(self, site: Site) -> None:
        """For handlers that keep values or hand out keys: either is wrong across a JAX trace."""
        expected = [self._trace_state, *(level.inside for level in site.levels)]
        if expected != [*(level.outside for level in site.levels), jax_trace()]:
            raise ModelError(
                f"{site.place} is inside a JAX transformation such as jit, vmap, lax.scan or "
                "lax.cond, where statements cannot be followed. Use qx.scan, qx.cond or "
                "qx.while_loop in place of JAX's, and a plate or qx.map in place of vmap. The "
                "condition of a while_loop cannot have statements either: move them to its body."
            )


@contextmanager
def isolated() -> Iterator[None]:
    """Hide the handlers and plates that are active, to run a model of its own."""
    handlers, plates = _handlers.get(), active_plates.set(())
    _set_handlers(())
    try:
        yield
    finally:
        _set_handlers(handlers)
        active_plates.reset(plates)


def run_site(site: Site) -> Numeric:
    """Pass a site through the active handlers and return what its statement should."""
    reached = []
    for handler in reversed(_handlers.get()):
        site = handler.process(site)
        reached.append(handler)
        if handler.hides(site):
            break
    site = _completed(site)
    finish_site(site, reached)
    return site.value if site.intervention is None else site.intervention


def finish_site(site: Site, handlers: list[Handler]) -> None:
    """Show a completed site to handlers, of which the innermost is first."""
    for position, handler in enumerate(handlers):
        if handler.detains(site, handlers[position + 1 :]):
            return
        handler.finish(site)


def has_handlers() -> bool:
    return bool(_handlers.get())


def _completed(site: Site) -> Site:
    """Check the site, and draw its value if no handler gave it one."""
    distribution = site.distribution
    if distribution is None:
        return site
    with errors_at(site.place, site.indices):
        value, needs_draw = site.value, site.value is None or site.is_given is not None
        distribution = distribution.validated(for_density=not needs_draw)
        if needs_draw:
            if site.key is None:
                raise ModelError(
                    "It has no value and no source of randomness. Fit the model with mcmc, or run "
                    "it under handlers.seed."
                )
            drawn = distribution.sample(site.key)
            value = drawn if value is None else jnp.where(site.is_given, value, drawn)
        site = replace(site, distribution=distribution, value=as_numeric(value, "Its value"))
    check_value_shape(site, distribution)
    if not site.is_observed:
        return site
    with errors_at(site.place, site.indices):
        return replace(site, value=distribution.observable(site.value, name=site.name))


def jax_trace() -> object:
    """A value that differs inside each JAX transformation."""
    return get_opaque_trace_state()


def _set_handlers(handlers: tuple[Handler, ...]) -> None:
    _handlers.set(handlers)
    deferring_checks.set(bool(handlers))
