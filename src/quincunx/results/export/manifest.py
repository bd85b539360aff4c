"""All that a file must say besides its arrays, as JSON, and the fit that it describes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.density.terms import Observed
from quincunx.model.site import Plate
from quincunx.results.export.labels import decode, encode, encode_all
from quincunx.results.export.netcdf import Entry
from quincunx.results.export.schema import Evidence
from quincunx.results.posterior import Posterior

Manifest = dict[str, Any]

# Changing what these are, or how they are stored, needs a new version of the format.
_SCALARS = {
    "backend": str,
    "method": str,
    "gradient_evaluations": int,
    "warmup": int,
    "thin": int,
    "interrupted": bool,
    "pareto_k": float,
    "fallback_reason": str,
    "device": str,
    "superchains": int,
}
_TEXTS = ("rejections", "notes", "omitted")
_NAMES = ("parameters", "observed")


def describe(
    fit: Posterior, evidence: Evidence, entries: Mapping[str, Mapping[Any, Entry]]
) -> Manifest:
    """`entries` has each group's arrays, as they were written."""
    plates: dict[Plate, int] = {}

    def numbered(axes: Sequence[Plate | None]) -> list[int | None]:
        return [None if plate is None else plates.setdefault(plate, len(plates)) for plate in axes]

    def observation(site: str) -> dict[str, Any]:
        gaps = entries.get("constant_data", {})
        return {
            "values": gaps.get(site) or entries["observed_data"][site],
            "axes": numbered(evidence.observed[site].axes),
            "batch_shape": evidence.observed[site].counted.shape,
            "counted": gaps.get((site, "counted")),
        }

    scalars = {name: (kind, getattr(fit, name)) for name, kind in _SCALARS.items()}
    return {
        **{name: x if x is None else encode(kind(x)) for name, (kind, x) in scalars.items()},
        **{name: list(getattr(fit, name)) for name in (*_TEXTS, *_NAMES)},
        "missing": {site: int(count) for site, count in fit.missing.items()},
        "categories": {path: encode_all(labels) for path, labels in fit.categories.items()},
        "draws": {
            site: {**entry, "dtype": fit[site].dtype.name}
            for site, entry in entries.get("posterior", {}).items()
        },
        "stats": entries.get("sample_stats", {}),
        "log_likelihood": entries.get("log_likelihood", {}),
        "observations": {site: observation(site) for site in evidence.observed},
        "axes": {site: numbered(axes) for site, axes in fit.labels.items()},
        "plates": [  # Last, since the lines above collect them.
            [x.name, x.size, x.dim, None if x.labels is None else encode_all(x.labels)]
            for x in plates
        ],
    }


def rebuild(manifest: Manifest, read: Callable[[Entry], NDArray[Any]]) -> Posterior:
    plates = [
        Plate(name, size, dim, None if labels is None else tuple(map(decode, labels)))
        for name, size, dim, labels in manifest["plates"]
    ]

    def axes(numbers: Sequence[int | None]) -> tuple[Plate | None, ...]:
        return tuple(None if number is None else plates[number] for number in numbers)

    def arrays(key: str) -> dict[str, NDArray[Any]]:
        return {name: read(entry) for name, entry in manifest[key].items()}

    def observation(stored: Mapping[str, Any]) -> Observed:
        mask = stored["counted"]
        counted = read(mask) if mask else np.ones(stored["batch_shape"], bool)
        return Observed(read(stored["values"]), axes(stored["axes"]), counted)

    fit = Posterior(
        arrays("draws"),
        arrays("stats"),
        labels={site: axes(numbers) for site, numbers in manifest["axes"].items()},
        **{name: decode(manifest[name]) for name in _SCALARS if name in manifest},
        **{name: manifest[name] for name in _TEXTS},
    )
    fit.parameters, fit.observed = (tuple(manifest[name]) for name in _NAMES)
    fit.missing = manifest["missing"]
    fit.categories = {path: tuple(map(decode, x)) for path, x in manifest["categories"].items()}
    observed = {site: observation(stored) for site, stored in manifest["observations"].items()}
    fit.stored_evidence = Evidence(observed, arrays("log_likelihood"))
    return fit
