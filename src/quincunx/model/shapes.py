"""Fitting a site to its plates, and refusing shapes that would broadcast by accident."""

import math

import numpy as np

from quincunx.errors import ModelError
from quincunx.model.site import Site
from quincunx.probability.arrays import Shape, common_shape, split_shape
from quincunx.probability.distribution import Distribution


def expand_to_plates(site: Site, distribution: Distribution) -> Distribution:
    given = distribution.batch_shape
    rank = max([len(given), *(-plate.dim for plate in site.plates)])
    shape = [1] * (rank - len(given)) + list(given)
    plate_dims = {plate.dim for plate in site.plates}
    unplated = [shape[dim] for dim in range(-rank, 0) if dim not in plate_dims]
    for plate in site.plates:
        size = shape[plate.dim]
        if size not in (1, plate.size):
            raise ModelError(
                f"{site.place} has batch shape {given}, but plate {plate.name!r} needs size "
                f"{plate.size} on axis {plate.dim}. Reshape the parameters, give the plate another "
                "dim, or move axes into the event with to_event."
            )
        if size == 1 and plate.size > 1 and plate.size in unplated and site.value is None:
            raise ModelError(
                f"{site.place} has batch shape {given}, but plate {plate.name!r} of size "
                f"{plate.size} runs along axis {plate.dim}. That would draw {plate.size**2:,} "
                "pairs. Drop the extra axis of the parameters, or declare a plate for it."
            )
        shape[plate.dim] = plate.size
    return distribution.expand(shape)


def check_value_shape(site: Site, distribution: Distribution) -> None:
    """A distribution may broadcast over the data, but only a scalar over the distribution."""
    shape = np.shape(site.value)
    batch, event = split_shape(shape, distribution.event_dim)
    scored = common_shape(batch, distribution.batch_shape)
    if site.kind == "factor":
        evidence = f"adds shape {shape} within plates or masks of shape {distribution.shape()}"
    else:
        verb = "observes" if site.is_observed else "is given"
        evidence = f"{verb} shape {shape} under a distribution of shape {distribution.shape()}"
    if scored is None or (shape and event != distribution.event_shape):
        raise ModelError(f"{site.place} {evidence}. The shapes do not match.")
    if batch and math.prod(scored) > math.prod(batch):
        raise ModelError(
            f"{site.place} {evidence}. That would score {math.prod(scored):,} pairs. "
            + _remedy(batch, distribution.batch_shape)
        )
    if site.scale is not None and common_shape(np.shape(site.scale), scored) != scored:
        raise ModelError(
            f"{site.place} has batch shape {scored}, but is scaled by shape {np.shape(site.scale)}."
        )


def _remedy(data: Shape, distribution: Shape) -> str:
    if data[-1:] == (1,) and data[:-1] == distribution:
        return "Drop the last axis of the data."
    if distribution[-1:] == (1,) and distribution[:-1] == data:
        return "Drop the last axis of the parameters."
    return "Make the shapes agree, or broadcast the data yourself if each value is meant to repeat."
