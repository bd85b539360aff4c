"""A NumPyro model as a Quincunx one, which takes its arguments by name."""

import inspect
import threading
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

import jax

from quincunx.density.importers.numpyro.families import Translator
from quincunx.density.importers.numpyro.foreign import in_jax
from quincunx.density.importers.numpyro.statements import History, Restater
from quincunx.errors import ModelError, ValidationError, raising_location
from quincunx.model.stack import Model
from quincunx.tables.categorical import Categorical

_running = threading.RLock()  # All threads share NumPyro's stack of handlers.


class RestatedModel:
    def __init__(self, model: Model, data: Any) -> None:
        if not callable(model):
            raise ModelError(
                f"A model is a function, but this is {model!r}. Pass the function without "
                "calling it."
            )
        self._model, self.history = model, History()
        self._signature = inspect.signature(model)
        self.__signature__ = inspect.Signature(
            list(map(_as_keyword, self._signature.parameters.values()))
        )
        given = self.named(data)
        self._given_in_jax = {
            name
            for name in (given if isinstance(given, Mapping) else ())
            if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(given[name]))
        }

    def named(self, data: Any) -> Any:
        """Arguments that are given by position, by name."""
        if not isinstance(data, tuple | list):
            return data
        try:
            return dict(self._signature.bind_partial(*data).arguments)
        except TypeError as error:
            raise ModelError(
                f"The model takes {self._signature}, so it cannot be given {len(data)} arguments."
            ) from error

    def __call__(self, /, **data: Any) -> None:
        # NumPyro passes data on as they come, so its models rely on `x[latent]` and `x.dot(beta)`.
        data |= {name: in_jax(data[name]) for name in self._given_in_jax & data.keys()}
        self.history.labels = {
            name: x.categories for name, x in data.items() if isinstance(x, Categorical)
        }
        call = self._signature.bind_partial()
        call.arguments.update({x: data.pop(x) for x in self._signature.parameters if x in data})
        with _running, Translator() as translator, Restater(translator, self.history):
            try:
                self._model(*call.args, **call.kwargs, **data)
            except ValueError as error:
                if "distribution got invalid" not in str(error):
                    raise
                raise ValidationError(f"{raising_location(error)}: {error}") from error


def _as_keyword(parameter: Parameter) -> Parameter:
    if parameter.kind is Parameter.VAR_KEYWORD:
        return parameter
    default = () if parameter.kind is Parameter.VAR_POSITIONAL else parameter.default
    return parameter.replace(kind=Parameter.KEYWORD_ONLY, default=default)
