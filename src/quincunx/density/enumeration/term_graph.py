"""A model's terms as arrays whose elements each depend on a few known labels."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import jax

from quincunx.dataflow import Value, inline
from quincunx.density.enumeration.control import without_control
from quincunx.density.enumeration.dependence import Dependence, Slot
from quincunx.density.enumeration.evaluation import evaluate, stretched
from quincunx.density.enumeration.graph import argument
from quincunx.density.enumeration.labels import Entangled, Labels
from quincunx.density.enumeration.summands import summands
from quincunx.density.terms import Inputs, Terms


class Summand(NamedTuple):
    site: str
    value: Value
    slots: list[Slot]


class TermGraph:
    """The log density is the sum of all elements of the `summands`, unless there are `culprits`.

    Those are pieces among `everyone` that some element depends on in too many places. The terms
    of the sites that are kept `whole` are not taken apart, so their summands keep their shapes.
    """

    def __init__(
        self,
        terms: Terms,
        everyone: Sequence[Labels],
        uses_masks: bool = False,
        leaving_out: Container[str] = (),
        whole: Container[str] = (),
    ) -> None:
        by_name = {labels.piece.name: labels for labels in everyone}
        self._inputs = {
            name: argument(piece.shape, jax.dtypes.canonicalize_dtype(piece.dtype), name in by_name)
            for name, piece in terms.pieces.items()
        }
        self._sources = {self._inputs[name]: labels for name, labels in by_name.items()}
        self._dependence = Dependence(self._sources, uses_masks)
        kept = {site: own for site, own in terms.results.terms.items() if site not in leaving_out}
        sites = [site for site, own in kept.items() for _ in own]
        wanted = [term for own in kept.values() for term in own]
        jaxpr, constants = terms.recording.narrowed(wanted).jaxpr, terms.recording.constants
        values = inline(jaxpr, constants, [*self._inputs.values()], without_control)

        self.summands: list[Summand] = []
        self.culprits: set[Labels] = set()
        for site, term in zip(sites, values):
            for value in [term] if site in whole else summands(term, self._dependence):
                if isinstance(slots := self._dependence.slots(value), Entangled):
                    self.culprits |= slots.culprits
                else:
                    self.summands.append(Summand(site, value, slots))

    def tables(self, inputs: Inputs) -> list[Any]:
        """The summands for all states of their slots. Axes that are constant may have length 1."""
        given: dict[Value, Any] = {value: inputs.get(name) for name, value in self._inputs.items()}
        given |= {value: labels.table() for value, labels in self._sources.items()}
        return evaluate([x.value for x in self.summands], given, self._dependence.routes)

    def values(self, inputs: Inputs) -> list[Any]:
        """All the summands, with every piece given, its labels included."""
        wanted = [summand.value for summand in self.summands]
        found = evaluate(wanted, {value: inputs[name] for name, value in self._inputs.items()}, {})
        return [stretched(array, value.shape) for array, value in zip(found, wanted)]
