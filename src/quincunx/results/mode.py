"""The result of `optimize`."""

import textwrap
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.results.posterior import UnknownSiteError, remarks_on_gaps
from quincunx.results.rows import Labels, Rows
from quincunx.results.summary import shown_rows
from quincunx.results.tables import Cells, as_html, as_text
from quincunx.wording import quoted, suggestion

_MOST_ROWS = 60


class Mode(Mapping[str, NDArray[Any]]):
    """The latent and deterministic sites' values by name, where the search for a mode ended.

    `log_density` is the value there of what was maximised. `message` says why the search has not
    `converged`, and is otherwise empty.
    """

    def __init__(
        self,
        values: Mapping[str, NDArray[Any]],
        labels: Labels,
        judge: Callable[[], float | None] | None,
        *,
        categories: Mapping[str, Any],
        observed: tuple[str, ...],
        missing: Mapping[str, int],
        log_density: float,
        message: str,
        iterations: int,
        gradient_evaluations: int,
        backend: str,
        fallback_reason: str | None,
    ) -> None:
        self._values, self.labels, self._judge = values, labels, judge
        self.categories, self.observed = categories, observed  # For `predict`.
        self.missing = missing
        self.log_density, self.message, self.converged = log_density, message, not message
        self.iterations, self.gradient_evaluations = iterations, gradient_evaluations
        self.backend, self.fallback_reason = backend, fallback_reason

    @cached_property
    def pareto_k(self) -> float | None:
        """Of the Laplace approximation: whether a mode and its curvature sum up the posterior.

        It costs more than the search did, so it is computed when first read. It is None if there
        is no such approximation, or if this result was pickled before then.
        """
        return None if self._judge is None else self._judge()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_judge": None}

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._values:
            raise UnknownSiteError(
                f"There is no value of {name!r}.{suggestion(name, self._values)} The latent and "
                f"deterministic sites are: {quoted(self._values)}."
            )
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        remarks = (textwrap.fill(x, 100, break_on_hyphens=False) for x in self._remarks())
        return "\n\n".join([self._heading(), as_text(self._cells()), *remarks])

    def _repr_html_(self) -> str:
        return as_html(self._cells(), [self._heading()], self._remarks())

    def _remarks(self) -> list[str]:
        return [*remarks_on_gaps(self.missing), *filter(None, [self.message])]

    def _heading(self) -> str:
        return (
            f"{'Mode' if self.converged else 'NOT a mode'}: log density {self.log_density:.8g} "
            f"after {self.iterations:,} iterations on the {self.backend} back end"
        )

    def _cells(self) -> Cells:
        rows = Rows({name: np.asarray(x)[None, None] for name, x in self.items()}, self.labels)
        shown = shown_rows(rows.sizes, _MOST_ROWS)
        cells = [[rows.name(at), f"{x:.6g}"] for at, x in zip(shown, rows.gather(shown).flat)]
        if len(shown) < len(rows):
            cells.append([f"and {len(rows) - len(shown):,} more", ""])
        return [["", "value"], *cells]
