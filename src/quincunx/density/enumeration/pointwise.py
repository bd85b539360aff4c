"""Each observation's log density, with the labels that it shares with no other summed out."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from quincunx.density.enumeration.chains import ChainSum
from quincunx.density.enumeration.evaluation import stretched
from quincunx.density.enumeration.factors import Indices, taken
from quincunx.density.enumeration.labels import NOBODY, Entangled, Labels, pieces_among
from quincunx.density.enumeration.marginal import Marginal
from quincunx.density.enumeration.weights import decoded
from quincunx.density.terms import Inputs, Terms


class Pointwise(Marginal):
    """Labels that are tied together make a group, whose sum ends in one number.

    A piece is summed out only if none of its groups has two of the site's observations. An
    observation's density is then its group's sum, divided by the same sum without the site.
    """

    def __init__(self, terms: Terms, site: str) -> None:
        self._site = site
        super().__init__(terms, whole=[site])

    def log_likelihood(self, inputs: Inputs) -> Array:
        """Given the other sites' observations, and the pieces that are not summed out."""
        has_labels = self._groups != NOBODY if self.summed_out else np.False_
        if not has_labels.any():
            return jnp.asarray(self._terms.replay(inputs, self._terms.results.terms[self._site][0]))
        summands = [x for x in self._graph.summands if x.slots]
        tables, _ = self._tables(inputs)
        others = [
            jnp.zeros_like(table) if summand.site == self._site else table
            for summand, table in zip(summands, tables)
        ]
        ratios = self._sums(tables) - self._sums(self._with_sums(others))
        if has_labels.all():
            return ratios
        own, table = next(pair for pair in zip(summands, tables) if pair[0].site == self._site)
        unlabelled = stretched(table[(0,) * len(own.slots)], has_labels.shape)
        return jnp.where(has_labels, ratios, decoded(unlabelled))

    def _sums(self, tables: Sequence[Array]) -> Array:
        """That of each observation's group."""
        steps = self._elimination.sums
        sums = [
            jnp.broadcast_to(table[(0,) * len(step.neighbours.columns)], (step.count,))
            for step, table in zip(steps, tables[-len(steps) :])
        ]
        chosen = taken(jnp.concatenate(sums), np.maximum(self._groups, 0).reshape(-1))
        return decoded(chosen).reshape(self._groups.shape)

    def _plan(self, everyone: Sequence[Labels]) -> set[Labels]:
        return super()._plan(everyone) or self._under_priors(everyone) or self._shared(everyone)

    def _under_priors(self, everyone: Sequence[Labels]) -> set[Labels]:
        """The pieces that a continuous site's density reads, since that is no longer known."""
        pieces = self._terms.pieces
        return {
            labels
            for site, _, slots in self._graph.summands
            if site in pieces and not pieces[site].is_discrete
            for slot in slots
            for labels in pieces_among(everyone, slot.owners)
        }

    def _shared(self, everyone: Sequence[Labels]) -> set[Labels]:
        """Finds each observation's group. Returns a piece to blame if two have the same."""
        of_labels = self._groups_of_labels()
        # With one more at the end, where NOBODY points.
        by_number = np.full(everyone[-1].first + everyone[-1].count + 1, NOBODY)
        for labels in everyone:
            by_number[labels.first : labels.first + labels.count] = of_labels[labels]
        own = next(x for x in self._graph.summands if x.site == self._site)
        self._groups = np.full(own.value.shape, NOBODY)
        for slot in own.slots:
            self._groups = np.maximum(self._groups, by_number[slot.owners])
        crowded = np.flatnonzero(np.bincount(self._groups[self._groups != NOBODY]) > 1)
        suspects = [labels for labels in everyone if np.isin(of_labels[labels], crowded).any()]
        return set(Entangled.one_of(suspects).culprits) if suspects else set()

    def _groups_of_labels(self) -> dict[Labels, Indices]:
        """A group is known by the place of its last row, among the rows of all the steps."""
        groups: dict[Labels, Indices] = {}
        stop = sum(step.count for step in self._elimination.sums)
        for step in reversed(self._elimination.sums):
            of_rows, stop = np.arange(stop - step.count, stop), stop - step.count
            for labels, members in step.neighbours.columns:
                of_rows = np.where(members == NOBODY, of_rows, groups[labels][members])
            for labels in step.pieces:
                rows = step.layout.chains[labels] if isinstance(step, ChainSum) else slice(None)
                groups[labels] = of_rows[rows]
        return groups
