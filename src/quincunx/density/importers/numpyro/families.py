"""NumPyro's distributions as ours, which the rewrites of a density understand.

Our classes take NumPyro's arguments, so a distribution is translated by repeating the call that
made it. Its attributes would not do: they are broadcast, converted, and traced even for data.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from numpyro import distributions as theirs
from numpyro.distributions.distribution import COERCIONS

from quincunx import distributions as ours
from quincunx.density.importers.numpyro.foreign import ForeignConstraint, ForeignDistribution
from quincunx.errors import ModelError
from quincunx.probability import constraints, transforms
from quincunx.probability.constraints import Constraint
from quincunx.probability.distribution import Distribution

Make = Callable[..., Any]


def _namesakes(their_module: Any, our_module: Any) -> dict[type, Make]:
    """By exact class, since a subclass may have a density of its own."""
    pairs = ((getattr(their_module, x, None), getattr(our_module, x)) for x in our_module.__all__)
    return {original: make for original, make in pairs if isinstance(original, type)}


def _hurdle(family: Make) -> Make:
    return lambda gate, **parameters: ours.Hurdle(family(**parameters), gate=gate)


_FAMILIES: dict[type, Make] = _namesakes(theirs, ours) | {
    theirs.HurdleGamma: _hurdle(ours.Gamma),
    theirs.HurdleLogNormal: _hurdle(ours.LogNormal),
    theirs.HurdlePoisson: _hurdle(ours.Poisson),
    theirs.discrete.HurdleLogits: ours.Hurdle,
    theirs.discrete.HurdleProbs: ours.Hurdle,
    theirs.conjugate._HurdleNegativeBinomial2: ours.NegativeBinomial2,
    theirs.LeftTruncatedDistribution: ours.TruncatedDistribution,
    theirs.RightTruncatedDistribution: ours.TruncatedDistribution,
    theirs.TwoSidedTruncatedDistribution: ours.TruncatedDistribution,
    theirs.discrete.ZeroInflatedLogits: ours.ZeroInflatedDistribution,
    theirs.discrete.ZeroInflatedProbs: ours.ZeroInflatedDistribution,
}
del _FAMILIES[theirs.Distribution]
_TRANSFORMS = _namesakes(theirs.transforms, transforms)
del _TRANSFORMS[theirs.transforms.SimplexToOrderedTransform]  # Its Jacobian is not ours.
_CONSTRAINTS = _namesakes(theirs.constraints, constraints)
_PLAIN_CONSTRAINTS = {
    type(getattr(theirs.constraints, name)): constraint
    for name, constraint in vars(constraints).items()
    if isinstance(constraint, Constraint) and hasattr(theirs.constraints, name)
}


class _Call(NamedTuple):
    made: Any  # Held, so that its id stays its own.
    attributes: dict[str, Any]  # As its constructor left them.
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class _NoCounterpart(Exception):
    pass


class Translator:
    """A context that notes how NumPyro's distributions are made, to translate them."""

    def __init__(self) -> None:
        self._calls: dict[int, _Call] = {}

    def __enter__(self) -> Self:
        COERCIONS.append(self._construct)
        return self

    def __exit__(self, *exception: object) -> None:
        COERCIONS.remove(self._construct)

    def distribution(self, original: Any) -> Distribution:
        """Ours if we have its class and those of its parts, and else a wrapper around it."""
        match type(original):
            case theirs.ExpandedDistribution:
                return self.distribution(original.base_dist).expand(original.batch_shape)
            case theirs.Independent:
                base = self.distribution(original.base_dist)
                return base.to_event(original.reinterpreted_batch_ndims)
            case theirs.MaskedDistribution:
                call = self._call_of(original)
                base, mask = call.values() if call else (original.base_dist, original._mask)
                return self.distribution(base).mask(mask)
        call = self._call_of(original)
        if call is not None and call.pop("validate_args", None) is not False:
            try:
                made: Distribution = _FAMILIES[type(original)](**self._argument(call))
                return made
            except (_NoCounterpart, ModelError):  # Such as a mixture that only NumPyro accepts.
                pass
        support = constraints.real if original.support is None else _constraint(original.support)
        return ForeignDistribution(original, constraints.widen(support, original.event_dim))

    def _construct(self, family: type, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if family not in _FAMILIES:
            return None
        made = type.__call__(family, *arguments, **keywords)
        self._calls[id(made)] = _Call(made, dict(vars(made)), arguments, keywords)
        return made

    def _call_of(self, original: Any) -> dict[str, Any] | None:
        """Its arguments by name, unless it was made elsewhere or has been changed since."""
        call = self._calls.get(id(original))
        if call is None or any(vars(original).get(x) is not y for x, y in call.attributes.items()):
            return None
        bound = inspect.signature(type(original)).bind(*call.arguments, **call.keywords)
        bound.apply_defaults()
        return dict(bound.arguments)

    def _argument(self, value: Any) -> Any:
        match value:
            case dict():
                return {name: self._argument(item) for name, item in value.items()}
            case list() | tuple():
                return type(value)(map(self._argument, value))
            case theirs.Distribution():
                return _native(self.distribution(value))
            case theirs.constraints.Constraint():
                return _native(_constraint(value))
            case theirs.transforms._InverseTransform():
                return self._argument(value.inv).inv
            case theirs.transforms.Transform():
                if type(value) not in _TRANSFORMS:
                    raise _NoCounterpart
                return _TRANSFORMS[type(value)](**self._argument(_attributes(value)))
        return value


def _constraint(original: Any) -> Constraint:
    if type(original) in _PLAIN_CONSTRAINTS:
        return _PLAIN_CONSTRAINTS[type(original)]
    if type(original) is theirs.constraints.independent:
        base = _constraint(original.base_constraint)
        return constraints.independent(base, original.reinterpreted_batch_ndims)
    if type(original) in _CONSTRAINTS:
        made: Constraint = _CONSTRAINTS[type(original)](*_attributes(original).values())
        return made
    return ForeignConstraint(original)


def _attributes(original: Any) -> dict[str, Any]:
    """Transforms and constraints keep their arguments as they were given."""
    return {name: getattr(original, name) for name in inspect.signature(type(original)).parameters}


def _native(translated: Any) -> Any:
    """Our combinators need more of their parts than a wrapper offers."""
    core = translated
    while (inner := getattr(core, "base_dist", getattr(core, "base_constraint", None))) is not None:
        core = inner
    if isinstance(core, ForeignDistribution | ForeignConstraint):
        raise _NoCounterpart
    return translated
