"""Saying why a model has no finite density or gradient at a point."""

from collections.abc import Mapping
from functools import partial

import jax
import numpy as np
from numpy.typing import NDArray

from quincunx import checks
from quincunx.compiler.jit import jit
from quincunx.density.flat import FlatModel
from quincunx.density.gradients import value_and_gradient
from quincunx.density.latents import LatentTrace, chooser
from quincunx.density.terms import Inputs
from quincunx.errors import ValidationError
from quincunx.model.site import Site
from quincunx.probability.arrays import Numeric
from quincunx.probability.validation import element, first_index, show


def explain_failure(flat: FlatModel, x: NDArray[np.float64]) -> str:
    """Name the first site whose log density or gradient is not finite at `x`, and say why."""
    try:
        return _first_failure(flat, x)
    except ValidationError as error:  # The recorded terms have no checks but a solver's.
        return str(error)


def _first_failure(flat: FlatModel, x: NDArray[np.float64]) -> str:
    on_xla = partial(jit, backend="xla")
    with jax.enable_x64(True):
        inputs, places = on_xla(flat.every_input)(x), flat.terms.places
        for name, tables in flat.tables.items():
            if objection := tables.objection(np.asarray(inputs[name])):
                return f"{places[name]} {objection}"
        terms = on_xla(lambda at: [flat.terms.total(at, [name]) for name in places])(inputs)
        for (name, place), term in zip(places.items(), terms):
            if not np.isfinite(term):
                return _of_density(place, float(term), _site_or_error(flat, name, inputs))
        for name, place in places.items():
            own = partial(lambda name, at: flat.terms.total({**inputs, **at}, [name]), name)
            _, gradients = on_xla(partial(value_and_gradient, own))(flat.continuous(inputs))
            if not all(np.isfinite(gradient).all() for gradient in gradients.values()):
                return _of_gradient(place, gradients)
    if flat.other_rows:
        return "Some row of a process other than the first has no finite density or gradient."
    return "Every site has a finite log density and gradient at this point."


def _site_or_error(flat: FlatModel, name: str, inputs: Inputs) -> Site | ValidationError:
    """Run eagerly, which makes every parameter concrete and so subject to the checks."""
    run = LatentTrace(chooser(inputs), flat.arguments.forgotten)
    try:
        with checks.original_errors():
            flat.run_under(run)
    except ValidationError as error:
        if name not in run.sites:
            return error
    return run.sites[name]


def _of_density(place: str, term: float, outcome: Site | ValidationError) -> str:
    """`outcome` is the site as run with concrete values, or the error that stopped that run."""
    cause = str(outcome) if isinstance(outcome, ValidationError) else _cause(outcome)
    return f"{place} has a log density of {term}: {cause.removeprefix(f'{place}: ')}"


def _of_gradient(place: str, gradients: Mapping[str, Numeric]) -> str:
    """`gradients` are those of the site's log density, by latent site."""
    name = next(name for name, gradient in gradients.items() if not np.isfinite(gradient).all())
    gradient = np.asarray(gradients[name])
    index = first_index(~np.isfinite(gradient))
    return (
        f"{place} has a finite log density, but its gradient with respect to "
        f"{element(name, index)} is {gradient[index]}. Look for a square root, power or logarithm "
        "of zero or less, even in a branch that jnp.where does not select."
    )


def _cause(site: Site) -> str:
    assert site.distribution is not None
    log_prob = np.asarray(site.log_prob())
    if np.isfinite(log_prob).all():
        return "Its elements are finite, but their sum or the Jacobian of its constraint is not."
    index = first_index(~np.isfinite(log_prob))
    if site.kind == "factor":
        return f"The factor {element(site.name, index)} is {log_prob[index]}."
    try:
        site.distribution.observable(site.value, name=site.name)
    except ValidationError as error:
        return str(error)
    value = np.broadcast_to(site.value, log_prob.shape + site.distribution.event_shape)[index]
    return (
        f"{element(site.name, index)} is {show(value)}, to which its {site.distribution.family} "
        f"gives a log density of {log_prob[index]}."
    )
