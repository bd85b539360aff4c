"""Whether the processes' models, each on its own rows, add up to one model on all the rows."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from quincunx import checks
from quincunx.compiler.jit import jit
from quincunx.density.data import Arguments, quoted, suggestion
from quincunx.density.fingerprint import digest
from quincunx.density.flat import FlatModel
from quincunx.density.log_density import Vector
from quincunx.density.runs import Runs
from quincunx.density.subsamples import ROUNDING, extreme_rows, take
from quincunx.density.terms import Terms
from quincunx.errors import ModelError, QuincunxError, raising_location
from quincunx.model.site import Plate
from quincunx.tables.categorical import Categorical

_SAMPLED_ROWS = 200
_BEFOREHAND = (
    "Compute such things as a mean, a maximum or a number of groups over all the rows beforehand, "
    "and pass the same values to every process."
)
_is_close = partial(np.allclose, rtol=ROUNDING, atol=ROUNDING, equal_nan=True)


class Shard(NamedTuple):
    """One process's model. `inside` names the sites in the plate of rows."""

    flat: FlatModel
    plate: Plate
    inside: tuple[str, ...]

    @classmethod
    def of(cls, flat: FlatModel, name: str) -> "Shard":
        plates = {x.name: x for own in flat.terms.plates.values() for x in own}
        if not isinstance(name, str) or name not in plates:
            raise ModelError(
                f"The model has no site in a plate named {name!r}.{suggestion(name, plates)} Its "
                f"plates are: {quoted(plates) or 'none'}."
            )
        around = flat.terms.plates.items()
        inside = tuple(site for site, own in around if any(x.name == name for x in own))
        return cls(flat, plates[name], inside)

    def check_latents(self) -> None:
        flat, plate = self.flat, f"plate {self.plate.name!r}"
        for name, place in flat.terms.places.items():
            is_summed = name in flat.marginal.summed_out
            if name in self.inside and name in flat.latent_names and not is_summed:
                raise ModelError(
                    f"The latent {place} is inside {plate}, but processes share all their "
                    "parameters. Integrate it out, or move it to a plate of its own."
                )
            if is_summed and name not in self.inside:
                raise ModelError(
                    f"The discrete {place} is outside {plate}, so summing it out would take the "
                    "rows of every process at once. Fit the model once for each of its values."
                )
        if self.plate.size < 2:
            raise ModelError(
                f"Each process needs two rows or more, but {plate} has {self.plate.size}."
            )

    def outline(self) -> dict[str, Any]:
        """What every process must have the same of, by how a message refers to it."""
        flat, size = self.flat, self.plate.size
        shapes = {f"the shape of {flat.terms.places[x.name]}": x.shape for x in flat.pieces}
        categories = {f"the categories of {path!r}": x for path, x in flat.categories.items()}
        labels = {
            f"the labels of plate {plate.name!r}": plate.labels
            for piece in flat.pieces
            for plate in filter(None, flat.labels[piece.name])
        }
        shared = {
            f"the value of {origin.path!r}, which has no axis of rows": _summary(x)
            for origin, x in flat.arguments.columns(also=flat.arguments.paths)
            if size not in x.shape and not (x.ndim == 0 and x.dtype.kind in "iu" and x == size)
        }
        # Not by their places, since a script's name or its lines may differ between machines.
        return {"the sites": list(flat.terms.places), **categories, **labels, **shapes, **shared}

    def probe(self, point: Vector) -> "Probe":
        """Raise unless some of the rows add, by themselves, just what they add among the rest."""
        pieces = self.flat.terms
        with jax.enable_x64(True), checks.raising(False):
            rows, few = self._on_few_rows()
            sizes = {(self.plate.size, len(rows)): rows}
            alone = jit(partial(self._results, few))(point)

            def among_the_rest(point: Array) -> Any:
                whole = self._results(pieces, point)
                terms = jax.tree.map(lambda x, part: take(x, part.shape, sizes), whole[0], alone[0])
                values = {
                    name: x for name, x in whole[1].items() if x.shape == alone[1][name].shape
                }
                return terms, values

            terms, values = jit(among_the_rest)(point)
        for name, place in pieces.places.items():
            for term, part, whole in zip(terms[name], alone[0][name], pieces.results.terms[name]):
                has_rows = whole.aval.shape != part.shape
                if has_rows and name not in self.inside:
                    raise ModelError(
                        f"{place} has a term for each row. Put it in plate {self.plate.name!r}."
                    )
                if term is None or not _is_close(term, part):
                    raise ModelError(
                        f"{place} depends on which other rows this process has. {_BEFOREHAND}"
                    )
        return Probe(
            {
                name: list(map(np.asarray, x))
                for name, x in terms.items()
                if name not in self.inside
            },
            {name: np.asarray(x) for name, x in values.items() if _is_close(x, alone[1][name])},
        )

    def _results(self, terms: Terms, point: Array) -> tuple[dict[str, Any], dict[str, Any]]:
        labels = {
            x.name: jnp.full(x.shape, x.bounds[0], x.dtype)
            for x in terms.pieces.values()
            if x.is_discrete
        }
        inputs = labels | self.flat.split(point)
        return terms.replay(inputs, terms.results.terms), terms.values(inputs)

    def _on_few_rows(self) -> tuple[NDArray[np.int_], Terms]:
        """Without the extremes, so that a maximum changes, unless one counts the groups."""
        flat, size = self.flat, self.plate.size
        count = min(size // 2, _SAMPLED_ROWS)
        sampled = np.random.default_rng(0).choice(size, count, replace=False)
        columns = (x.raw if isinstance(x, Categorical) else x for _, x in flat.arguments.columns())
        codes = [x for x in columns if x.dtype.kind in "iu"]
        for extremes in ([], extreme_rows(size, codes)):
            rows = np.union1d(sampled, np.array(extremes, int))
            try:
                few = Runs(_at_rows(flat.arguments, size, rows)).terms
            except (QuincunxError, IndexError, TypeError, ValueError) as error:
                evidence = f"at {raising_location(error)}: {error}"
            else:
                if not (evidence := self._difference(few, len(rows))):
                    return rows, few
        raise ModelError(
            f"The model must also run on a part of the rows of plate {self.plate.name!r}, but then "
            f"{evidence.rstrip('.')}. Pass every array of rows in the data. {_BEFOREHAND}"
        )

    def _difference(self, few: Terms, rows: int) -> str:
        whole = self.flat.terms
        if (list(few.places), list(few.labels)) != (list(whole.places), list(whole.labels)):
            return "it has other sites"
        if {x.size for x in few.plates[self.inside[0]] if x.name == self.plate.name} != {rows}:
            return "that plate does not shrink"
        changed = (x.name for x in self.flat.pieces if few.pieces[x.name] != x)
        return next((f"{whole.places[name]} changes shape" for name in changed), "")


class Probe(NamedTuple):
    """What does not depend on the rows, at one point."""

    terms: dict[str, list[Vector]]
    values: dict[str, NDArray[Any]]


def check_outlines(outlines: list[dict[str, Any]]) -> None:
    for rank, own in enumerate(outlines):
        for subject in (x for x in outlines[0] | own if outlines[0].get(x) != own.get(x)):
            raise ModelError(
                f"Processes 0 and {rank} differ in {subject}: {_shown(outlines[0].get(subject))} "
                f"and {_shown(own.get(subject))}. {_BEFOREHAND} Declare a column's categories, as "
                "with pandas.Categorical(column, categories)."
            )


def shared_sites(probes: list[Probe], places: Mapping[str, str]) -> list[str]:
    """Those with the same value in every process. It raises if a prior is not the same."""

    def agree(first: Any, other: Any) -> bool:
        return np.shape(first) == np.shape(other) and _is_close(first, other)

    first = probes[0]
    for rank, probe in enumerate(probes):
        for name in (
            x for x, terms in first.terms.items() if not all(map(agree, terms, probe.terms[x]))
        ):
            raise ModelError(
                f"{places[name]} is outside the plate of rows, but its log density differs between "
                f"processes 0 and {rank}. {_BEFOREHAND}"
            )
    return [
        name
        for name, value in first.values.items()
        if all(name in x.values and agree(value, x.values[name]) for x in probes)
    ]


def _at_rows(arguments: Arguments, size: int, rows: NDArray[np.int_]) -> Arguments:
    """An axis of this `size` is taken to be of rows, and an integer to be their number."""

    def taken(_: object, value: Any) -> Any:
        if size in (shape := getattr(value, "shape", ())):
            return value[(*[slice(None)] * shape.index(size), rows)]
        return len(rows) if isinstance(value, int | np.integer) and value == size else value

    return arguments.changed(taken)


def _summary(column: Any) -> Any:
    values = column.decoded() if isinstance(column, Categorical) else column
    is_large = values.size > 10 and values.dtype != object
    return f"an array with the digest {digest([values])[:12]}" if is_large else str(values.tolist())


def _shown(value: Any) -> str:
    text = "none" if value is None else str(value)
    return text if len(text) < 120 else f"{text[:120]}..."
