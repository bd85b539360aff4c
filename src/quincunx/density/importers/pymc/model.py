"""A PyMC model as a model function of ours."""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from quincunx.density.importers.pymc import families
from quincunx.density.importers.pymc.adapters import Confined, PymcTransform, Scored
from quincunx.density.importers.pymc.data import Containers, Contents
from quincunx.density.importers.pymc.evaluation import Evaluation
from quincunx.density.importers.pymc.graphs import inputs_of
from quincunx.density.importers.pymc.reading import Statement, statements_of
from quincunx.density.importers.pymc.tensors import sizes
from quincunx.model.site import Plate, Site
from quincunx.model.stack import run_site
from quincunx.model.statements import Factor
from quincunx.probability.arrays import Shape
from quincunx.probability.distribution import Distribution
from quincunx.probability.validation import errors_at


class PymcModel:
    """Its keyword arguments replace the model's `Data`, or the labels of its dimensions."""

    def __init__(self, model: Any) -> None:
        self._statements = statements_of(model)
        generators = [x.score.generator for x in self._statements if x.score]
        starts = {
            rv.name: pt.as_tensor(start)
            for rv, start in model.rvs_to_initial_values.items()
            if not isinstance(start, str | None)
        }
        inputs = inputs_of([self._statements, generators, starts])
        self._containers = Containers(model, inputs)
        self.__signature__ = self._containers.signature
        scope = Evaluation({}).given(self._containers.contents({}).values)
        self.initial_values = {name: scope[start] for name, start in starts.items()}

    def __call__(self, /, **changes: Any) -> None:
        contents = self._containers.contents(changes)
        scope = Evaluation({}).given(contents.values)
        for statement in self._statements:
            site = Site(statement.name, statement.kind, statement.location)
            with errors_at(site.place):
                if site.kind == "sample":
                    site = _sample_site(site, statement, scope.at(site.place), contents)
                else:
                    site = _other_site(site, scope.at(site.place)[statement.value])
            value = run_site(replace(site, plates=_plates(site, statement.dims, contents)))
            if statement.placeholder is not None:
                scope[statement.placeholder] = value


def _other_site(site: Site, value: Any) -> Site:
    if site.kind == "deterministic":
        return replace(site, value=value)
    return replace(site, value=value, is_observed=True, distribution=Factor())


def _sample_site(site: Site, statement: Statement, scope: Evaluation, contents: Contents) -> Site:
    if statement.value is None:
        return replace(site, distribution=_distribution(statement, scope))
    if contents.replaced and contents.replaced.isdisjoint(inputs_of(statement.value)):
        # The observations belong to the old data, and so may the shape that PyMC took from them.
        distribution = _distribution(statement, scope, may_resize=True)
        return replace(site, distribution=distribution, lacks_observation=True)
    distribution, value = _distribution(statement, scope), scope[statement.value]
    return replace(site, distribution=distribution, value=value, is_observed=True)


def _distribution(
    statement: Statement, scope: Evaluation, *, may_resize: bool = False
) -> Distribution:
    shape = sizes(scope[statement.shape])
    distribution: Distribution
    if statement.score is not None:
        distribution = Scored(statement.score, scope, shape)
    else:
        family = families.build(statement.recipe, scope.__getitem__)
        distribution = families.of_shape(family, _resized(shape, family) if may_resize else shape)
    if statement.bijection is None:
        return distribution
    return Confined(distribution, PymcTransform(statement.bijection, scope))


def _resized(shape: Shape, distribution: Distribution) -> Shape:
    own = (1,) * (len(shape) - len(distribution.shape())) + distribution.shape()
    return tuple(old if new == 1 else new for old, new in zip(shape, own))


def _plates(site: Site, dims: tuple[str | None, ...], contents: Contents) -> tuple[Plate, ...]:
    """They only name the axes, which have their sizes already."""
    latent = site.distribution if site.value is None else None
    shape = latent.shape() if latent else np.shape(site.value)
    event_dim = site.distribution.event_dim if site.distribution else 0
    plates = []
    for dim, (name, size) in enumerate(zip(dims, shape), start=event_dim - len(shape)):
        if name is not None:
            labels = contents.labels.get(name) or ()
            plates.append(Plate(name, size, dim, labels if len(labels) == size else None))
    return tuple(plates)
