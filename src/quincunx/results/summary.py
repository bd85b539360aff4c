"""The table of estimates and convergence diagnostics, with one row for each scalar."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from quincunx.results.diagnostics import diagnostics_and_order
from quincunx.results.nested import nested_diagnostics
from quincunx.results.ranks import quantile
from quincunx.results.rows import Floats, Indices, Rows
from quincunx.results.tables import Cells, as_html, as_text

_ESTIMATES = ("mean", "sd", "lower", "upper")
_DIAGNOSTICS = {"r_hat": ".3f", "ess_bulk": ".0f", "ess_tail": ".0f"}
_MOST_NOTEBOOK_ROWS = 500


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """`summary["mean"]` is a column, `summary.row("theta[2]")` a row, and `str` the whole table.

    `lower` and `upper` bound the central interval of probability `prob`. A diagnostic is NaN where
    it is undefined: for a constant, for draws that are not finite, for too few draws, or for draws
    that are not from Markov chains.
    """

    rows: tuple[str, ...]
    sites: tuple[str, ...]  # The site of each row.
    columns: Mapping[str, Floats]
    prob: float
    is_of_chains: bool = True

    def __getitem__(self, column: str) -> Floats:
        if column not in self.columns:
            raise KeyError(f"No column {column!r}. The columns are: {', '.join(self.columns)}.")
        return self.columns[column]

    def __len__(self) -> int:
        return len(self.rows)

    def row(self, name: str) -> dict[str, float]:
        if name not in self.rows:
            raise KeyError(f"No row {name!r}. The attribute `rows` lists their names.")
        index = self.rows.index(name)
        return {column: float(values[index]) for column, values in self.columns.items()}

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        notes = ["Print the summary to see every row."] if len(self) > _MOST_NOTEBOOK_ROWS else []
        return as_html(self._cells(_MOST_NOTEBOOK_ROWS), after=notes)

    def table(self, most_rows: int | None = None) -> str:
        """The table as text. Past `most_rows`, each site shows only its first few rows."""
        return as_text(self._cells(len(self) if most_rows is None else most_rows))

    def _cells(self, most_rows: int) -> Cells:
        shown = shown_rows(list(Counter(self.sites).values()), most_rows)
        table = np.array([column[shown] for column in self.columns.values()])
        names = {index: self.rows[index] for index in shown.tolist()}
        return _cells(names, table, len(self), self.prob, self.is_of_chains)


def summarise(
    rows: Rows, prob: float, is_of_chains: bool, superchains: int | None = None
) -> Summary:
    table = rows.map(partial(_statistics, prob, is_of_chains, superchains), np.arange(len(rows)))
    sites = tuple(site for site, size in zip(rows.sites, rows.sizes) for _ in range(size))
    columns = dict(zip([*_ESTIMATES, *_DIAGNOSTICS], table))
    return Summary(tuple(rows.names()), sites, columns, prob, is_of_chains)


def overview(
    rows: Rows, prob: float, is_of_chains: bool, most_rows: int, superchains: int | None = None
) -> Cells:
    """The cells of a short table, for which only the rows that it shows are computed."""
    shown = shown_rows(rows.sizes, most_rows)
    table = rows.map(partial(_statistics, prob, is_of_chains, superchains), shown)
    names = {index: rows.name(index) for index in shown.tolist()}
    return _cells(names, table, len(rows), prob, is_of_chains)


def _statistics(prob: float, is_of_chains: bool, superchains: int | None, draws: Floats) -> Floats:
    """The columns, for draws of shape (row, chain, draw)."""
    rows, count = len(draws), math.prod(draws.shape[1:])
    table = np.full((len(_ESTIMATES) + len(_DIAGNOSTICS), rows), np.nan)
    if not draws.size:
        return table
    if superchains:
        table[len(_ESTIMATES) :] = nested_diagnostics(superchains, draws)[: len(_DIAGNOSTICS)]
    if is_of_chains and not superchains:
        table[len(_ESTIMATES) :], ordered = diagnostics_and_order(draws)
    else:
        ordered = np.sort(draws.reshape(rows, count))
    is_constant = ordered[:, 0] == ordered[:, -1]
    table[0] = np.where(is_constant, ordered[:, 0], ordered.mean(axis=1))
    for column, share in ((2, 0.5 - 0.5 * prob), (3, 0.5 + 0.5 * prob)):
        table[column] = np.where(np.isnan(ordered[:, -1]), np.nan, quantile(ordered, share))
    ordered -= table[0, :, None]
    table[1] = np.sqrt(np.vecdot(ordered, ordered) / (count - 1))
    return table


def shown_rows(sizes: Sequence[int], most_rows: int) -> Indices:
    """The first rows of sites of these sizes, as many of each as there is room for."""
    if sum(sizes) <= most_rows:
        return np.arange(sum(sizes))
    each = 1
    while sum(min(size, each + 1) for size in sizes) <= most_rows:
        each += 1
    starts = itertools.accumulate(sizes, initial=0)
    shown = [start + at for start, size in zip(starts, sizes) for at in range(min(size, each))]
    return np.array(shown[:most_rows], np.intp)


def _cells(
    names: Mapping[int, str], table: Floats, total: int, prob: float, is_of_chains: bool
) -> Cells:
    """`names` and `table` are of the rows to show, by their numbers among `total`."""
    tail, styles = 50.0 * (1.0 - prob), _DIAGNOSTICS if is_of_chains else {}
    lines = [["", "mean", "sd", f"{tail:.4g}%", f"{100.0 - tail:.4g}%", *styles]]
    values = iter(table.T.tolist())
    for previous, index in itertools.pairwise([-1, *names, total]):
        if index > previous + 1:
            lines.append([f"... {index - previous - 1:,} more"] + [""] * (len(lines[0]) - 1))
        if index < total:
            mean, sd, lower, upper, *diagnostics = next(values)
            estimates = [_estimate(value, sd) for value in (mean, sd, lower, upper)]
            lines.append(
                [names[index], *estimates, *map(_diagnostic, diagnostics, styles.values())]
            )
    return lines


def _estimate(value: float, sd: float) -> str:
    """Rounded at the third significant digit of the standard deviation."""
    if not (math.isfinite(value) and 0.0 < sd < math.inf):
        return f"{value:.4g}"
    last_digit = math.floor(math.log10(sd)) - 2
    if last_digit >= -7 and max(abs(value), sd) < 1e9:
        return f"{value:z.{max(-last_digit, 0)}f}"
    first_digit = math.floor(math.log10(max(abs(value), sd)))
    return f"{value:.{min(first_digit - last_digit, 9)}e}"


def _diagnostic(value: float, style: str) -> str:
    if math.isnan(value):
        return "-"
    return format(value, style if value < 1e9 else ".1e")
