"""The NumPyro handler that makes a Quincunx statement of each of a model's own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as theirs
from numpyro import handlers as their_handlers
from numpyro.contrib.control_flow.scan import scan_wrapper
from numpyro.primitives import _PYRO_STACK, Messenger

from quincunx.density.importers.function import named_leaves
from quincunx.density.importers.numpyro.families import Translator
from quincunx.density.importers.numpyro.foreign import in_jax
from quincunx.density.importers.numpyro.gaps import Gaps
from quincunx.errors import ModelError, user_location
from quincunx.model import handlers, loops
from quincunx.model.site import Plate, Site
from quincunx.model.stack import Handler
from quincunx.model.statements import deterministic, factor, plate, sample

Message = dict[str, Any]

_NO_SITES = SimpleNamespace(trace={})  # A body's sites are restated as it runs, not afterwards.


@dataclass
class History:
    """What the runs of a model have shown about its sites and plates."""

    observed: set[str] = field(default_factory=set)
    subsampled: dict[str, tuple[int, int]] = field(default_factory=dict)  # Both of a plate's sizes.
    labels: dict[str, Any] = field(default_factory=dict)  # Of the categorical arguments.
    gaps: Gaps = field(default_factory=Gaps)


class Restater(Messenger):  # type: ignore[misc]
    """The outermost handler, which sees each message as the model's own handlers have left it."""

    def __init__(self, translator: Translator, history: History) -> None:
        super().__init__()
        self._translator, self._history = translator, history
        self._has_params = False

    def process_message(self, message: Message) -> None:
        message["stop"] = True
        match message["type"]:
            case "sample":
                with self._plates(message):
                    message["value"] = self._sample(message)
            case "deterministic":
                with self._plates(message):
                    message["value"] = _deterministic(message["name"], message["value"])
            case "plate" if message["value"] is None:
                self._subsample(message)
            case "plate":
                self._history.subsampled.pop(message["name"], None)
            case "control_flow":
                run = self._scan if message["fn"] is scan_wrapper else self._cond
                message["value"] = run(*message["args"])
            case "param":
                self._has_params = True
            case "prng_key" if message["kwargs"]["rng_key"] is None:
                message["value"] = self._initialisers_key()

    def _sample(self, message: Message) -> Any:
        name, foreign, value = message["name"], message["fn"], message["value"]
        with ExitStack() as stack:
            if message["scale"] is not None:
                stack.enter_context(handlers.scale(scale=message["scale"]))
            if _is_factor(foreign):
                factor(name, foreign.log_prob(value))
                return value
            if names := message["infer"].get("event_dims"):
                stack.enter_context(_EventAxes(names))
            distribution = self._translator.distribution(foreign)
            if message["is_observed"]:
                self._history.observed.add(name)
                result = sample(name, distribution, obs=value)
                return jnp.asarray(result) if isinstance(value, jax.Array) else result
            distribution = distribution.expand_by(message["kwargs"].get("sample_shape", ()))
            if value is not None:
                stack.enter_context(handlers.substitute(data={name: value}))
            elif name in self._history.observed:  # NumPyro's message does not show `obs=None`.
                return sample(name, distribution, obs=None)
            elif name.endswith("_unobserved"):
                distribution = self._history.gaps.only(name, distribution)
            return sample(name, distribution)

    def _subsample(self, message: Message) -> None:
        """Our plate chooses the rows: all of them, except for a minibatch."""
        name, size, subsample_size = message["name"], message["args"][0], min(message["args"])
        self._history.subsampled[name] = size, subsample_size
        with plate(name, size, subsample_size=subsample_size) as rows:
            message.update(value=in_jax(rows), args=(size, None))

    @contextmanager
    def _plates(self, message: Message) -> Iterator[None]:
        with ExitStack() as stack:
            for name, dim, rows in reversed(message["cond_indep_stack"]):
                size, subsample_size = self._history.subsampled.get(name, (rows, None))
                labels = self._history.labels.get(name, ())
                extent = labels if len(labels) == size else size
                stack.enter_context(plate(name, extent, dim, subsample_size=subsample_size))
                if rows != size and message["type"] == "sample":  # Or it would be scaled up twice.
                    message["scale"] = message["scale"] * rows / size
            yield

    def _initialisers_key(self) -> jax.Array:
        """Modules ask for a key to shape their parameters, once they have looked those up."""
        if not self._has_params:
            raise ModelError(
                f"{user_location()} needs random numbers that belong to no site, from prng_key() "
                "or for a site that is blocked. Draw them with sample, or pass them as data."
            )
        return jax.random.key(0)

    def _scan(
        self, f: Callable[..., Any], init: Any, xs: Any, length: int | None, reverse: bool
    ) -> Any:
        leaves, structure = jax.tree.flatten(xs)  # Our scan would take a list for the steps.
        with self._around_body() as restated:
            step = restated(lambda carry, x: f(carry, jax.tree.unflatten(structure, x)))
            carry, ys = loops.scan(step, init, tuple(leaves), length, reverse)
        return (length, None, carry), (_NO_SITES, ys)

    def _cond(
        self, pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], operand: Any
    ) -> Any:
        with self._around_body() as restated:
            return loops.cond(pred, restated(true_fun), restated(false_fun), operand), _NO_SITES

    @contextmanager
    def _around_body(self) -> Iterator[Callable[..., Any]]:
        """Yield a decorator that runs a body under the model's handlers that are active.

        Those that hold an array for all steps give way to ours, which deal out its rows.
        """
        active = _PYRO_STACK[_PYRO_STACK.index(self) + 1 :]
        counterparts = list(map(_counterpart, active))
        kept = [
            handler
            for handler, counterpart in zip(active, counterparts)
            if counterpart is None and not isinstance(handler, their_handlers.trace)
        ]

        def restated(body: Callable[..., Any]) -> Callable[..., Any]:
            def run(*arguments: Any) -> Any:
                with ExitStack() as stack:
                    for handler in (Restater(self._translator, self._history), *kept):
                        stack.enter_context(handler)
                    return body(*arguments)

            return run

        with ExitStack() as stack:
            for counterpart in filter(None, counterparts):
                stack.enter_context(counterpart)
            yield restated


class _EventAxes(Handler):
    """Names the axes of a site's events, as ArviZ does from `infer={"event_dims": names}`."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self._names = names

    def process(self, site: Site) -> Site:
        assert site.distribution is not None
        axes = map(Plate, self._names, site.distribution.event_shape, count())
        return replace(site, plates=(*site.plates, *axes))


def _counterpart(handler: Any) -> Handler | None:
    match handler:
        case their_handlers.condition(data=Mapping() as data):
            return handlers.condition(data=data)
        case their_handlers.substitute(data=Mapping() as data):
            return handlers.substitute(data=data)
        case their_handlers.mask():
            return handlers.mask(mask=handler.mask)
        case their_handlers.scale():
            return handlers.scale(scale=handler.scale)
        case their_handlers.scope():
            return handlers.scope(prefix=handler.prefix, divider=handler.divider)
    return None


def _deterministic(name: str, value: Any) -> Any:
    """A dictionary or a tuple makes a site of each of its arrays."""
    if isinstance(value, jax.Array | np.ndarray | list):
        return deterministic(name, value)
    for path, leaf in named_leaves(value, name).items():
        deterministic(path, leaf)
    return value


def _is_factor(distribution: Any) -> bool:
    while isinstance(distribution, theirs.ExpandedDistribution | theirs.MaskedDistribution):
        distribution = distribution.base_dist
    return isinstance(distribution, theirs.Unit)
