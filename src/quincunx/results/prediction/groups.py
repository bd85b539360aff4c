"""Matching the steps and groups that a site has now to those that it was fitted with."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace

import jax
import numpy as np
from numpy.typing import NDArray

from quincunx.density.data import Arguments
from quincunx.errors import ModelError
from quincunx.model.site import Plate, Site
from quincunx.probability.arrays import Shape
from quincunx.probability.wrappers import unwrapped
from quincunx.tables.coding import Labels
from quincunx.wording import quoted, suggestion

Axes = Sequence[Plate | None]
Places = NDArray[np.intp]  # For each position on an axis: where the fit has it, or else NEW.
NEW = -1


class Groups:
    """`allowed` is True, or names the plates and sites that may have other groups than the fit."""

    def __init__(self, allowed: bool | Collection[str]) -> None:
        self._any = allowed is True
        self._named = () if isinstance(allowed, bool) else tuple(allowed)
        self._presumed: list[tuple[Site, Plate | None, int, int]] = []  # With old and new lengths.

    def match(self, site: Site, shape: Shape, axes: Axes | None) -> dict[int, Places]:
        """The axes that differ from those of the site's fitted value, which has this shape."""
        assert site.distribution is not None
        now, loops = site.steps + site.distribution.shape(), len(site.steps)
        mismatch = f"{site.place} has shape {now}, but was fitted with shape {shape}."
        if len(now) != len(shape):
            raise ModelError(f"{mismatch} {_to_redraw(site)}")
        plates = replace(site, value=jax.ShapeDtypeStruct(now, float)).axes
        scans = [level for level in site.levels if level.kind == "scan"]
        changed = {}
        for axis, (old, new) in enumerate(zip(shape, now)):
            plate, fitted_plate = plates[axis], axes[axis] if axes else None
            labels, fitted = plate and plate.labels, fitted_plate and fitted_plate.labels
            if old == new and (labels == fitted or not (labels and fitted)):
                continue
            evidence = _differing(site, labels, fitted) if labels and fitted else mismatch
            if axis < loops:
                if new < old or scans[axis].reverse:
                    reason = "A loop can only be made longer, and only if it is not reversed."
                    raise ModelError(f"{mismatch} {reason} {_to_redraw(site)}")
            elif axis >= len(now) - unwrapped(site.distribution).event_dim:
                raise ModelError(
                    f"{evidence} Its {site.distribution.family} ties the entries together, so new "
                    f"ones cannot be drawn beside the fitted ones. {_to_redraw(site)}"
                )
            elif not (labels and fitted) and (labels or fitted or new < old):
                raise ModelError(
                    f"{evidence} To keep some groups, their plate needs labels both in the fit "
                    f"and now. {_to_redraw(site)}"
                )
            elif not {site.name, plate and plate.name} & {*self._named}:
                if not self._any:
                    raise ModelError(
                        f"{evidence} To keep the groups that were fitted and draw any others, "
                        f"pass new_groups=True. {_to_redraw(site)}"
                    )
                if not labels:
                    self._presumed.append((site, plate, old, new))
            positions = {label: at for at, label in enumerate(fitted or range(old))}
            changed[axis] = np.array([positions.get(x, NEW) for x in labels or range(new)], np.intp)
        return changed

    def check(self, sites: dict[str, Site], observed: Collection[str]) -> None:
        """Once the model has run. More rows might be the old ones and others, or all others."""
        names = [*sites, *{plate.name: None for x in sites.values() for plate in x.plates}]
        for name in (name for name in self._named if name not in names):
            raise ModelError(
                f"new_groups has {name!r}, but the model has no such plate or site."
                f"{suggestion(name, names)}"
            )
        of_rows = {plate.name for name in observed for plate in sites[name].plates}
        lengths = {length for name in observed for length in np.shape(sites[name].value)}
        for site, plate, old, new in self._presumed:
            if plate.name in of_rows if plate else new in lengths:
                raise ModelError(
                    f"{site.place} has an entry for each of {new:,} rows of observations, where it "
                    f"was fitted with {old:,}. If the fitted rows come first, pass "
                    f"new_groups=[{(plate or site).name!r}]. {_to_redraw(site)}"
                )


def _differing(site: Site, labels: Sequence[Hashable], fitted: Sequence[Hashable]) -> str:
    known = set(fitted)
    if unseen := [label for label in labels if label not in known]:
        more = f" and {len(unseen) - 3:,} more" if len(unseen) > 3 else ""
        return f"{site.place} has labels that the fit has not seen: {quoted(unseen[:3])}{more}."
    for label, old in (pair for pair in zip(labels, fitted) if pair[0] != pair[1]):
        return f"{site.place} has the label {label!r} where it was fitted with {old!r}."
    return f"{site.place} has only {len(labels):,} of the {len(fitted):,} labels of the fit."


def refuse_unseen(arguments: Arguments, fitted: Mapping[str, Labels]) -> None:
    """For labels that no plate holds, such as those of dummy variables or of a matrix's columns."""
    unread = {x.origin.path for x in arguments.codings() if not (x.is_used or x.is_decoded)}
    for path, labels in arguments.categories.items():
        if path in unread or path not in fitted:
            continue
        seen = set(map(str, fitted[path]))  # As text, since a label may be NaN.
        if unseen := [x for x in labels if str(x) not in seen]:
            raise ModelError(
                f"The fit has not seen {quoted(unseen[:3])} in {path}. If the model is right for "
                "new labels as it is, pass new_groups=True."
            )


def _to_redraw(site: Site) -> str:
    return f"To draw all of it afresh, pass redraw=[{site.name!r}]."
