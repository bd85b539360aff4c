"""The table of estimates and convergence diagnostics, with one row for each scalar."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.model.site import Plate

Labels = Mapping[str, Sequence[Plate | None]]
Column = NDArray[np.float64]

FEWEST_DRAWS = 8  # Diagnostics need two halves of a chain, of four draws each.
_COLUMNS = ("mean", "sd", "lower", "upper", "r_hat", "ess_bulk", "ess_tail")
_BLOCK = 128  # Rows summarised at once, which bounds the memory for copies.
_MOST_SUSPECTS = 200
_STRETCHES = 4  # Of each chain.


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """`summary["mean"]` is a column, `summary.row("theta[2]")` a row, and `str` the whole table.

    `lower` and `upper` bound the central interval of probability `prob`. A diagnostic is NaN where
    it is undefined: for a constant, for draws that are not finite, or for too few draws.
    """

    rows: tuple[str, ...]
    sites: tuple[str, ...]  # The site of each row.
    columns: Mapping[str, Column]
    prob: float
    is_screened: bool = False  # Whether only some rows have diagnostics: see `summarise`.

    def __getitem__(self, column: str) -> Column:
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

    def table(self, most_rows: int | None = None) -> str:
        """The table as text. Past `most_rows`, each site shows only its first few rows."""
        tail = 50.0 * (1.0 - self.prob)
        lines = [["", "mean", "sd", f"{tail:.4g}%", f"{100.0 - tail:.4g}%", *_COLUMNS[-3:]]]
        shown = _shown(self.sites, len(self) if most_rows is None else most_rows)
        for previous, index in itertools.pairwise([-1, *shown, len(self)]):
            if index > previous + 1:
                lines.append([f"... {index - previous - 1:,} more"] + [""] * len(_COLUMNS))
            if index < len(self):
                lines.append(self._cells(index))
        widths = [max(map(len, column)) for column in zip(*lines)]
        return "\n".join(
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for name, *cells in lines
        )

    def _cells(self, index: int) -> list[str]:
        mean, sd, lower, upper, r_hat, bulk, tail = (self[name][index] for name in _COLUMNS)
        return [
            self.rows[index],
            *(_estimate(value, sd) for value in (mean, sd, lower, upper)),
            _diagnostic(r_hat, ".3f"),
            _diagnostic(bulk, ".0f"),
            _diagnostic(tail, ".0f"),
        ]


def summarise(
    draws: Mapping[str, NDArray[Any]], labels: Labels, prob: float, most_rows: int | None = None
) -> Summary:
    """A summary, or with `most_rows` one that is only good for a table of that length.

    Diagnostics take milliseconds a row. So a short table of a long summary has them only for the
    rows it shows, and for those that a cheap screen finds most likely to have a problem.
    """
    rows: list[str] = []
    sites: list[str] = []
    blocks: list[NDArray[Any]] = []  # Each of shape (element, chain, draw).
    for name, values in draws.items():
        names = _row_names(name, values.shape[2:], labels.get(name, ()))
        rows += names
        sites += [name] * len(names)
        by_element = np.moveaxis(values.reshape(*values.shape[:2], len(names)), -1, 0)
        blocks += [by_element[at : at + _BLOCK] for at in range(0, len(names), _BLOCK)]

    is_wanted = np.ones(len(rows), bool)
    if most_rows is not None and len(rows) > most_rows + _MOST_SUSPECTS:
        suspicion = np.concatenate([_stickiness(_as_floats(block)) for block in blocks])
        is_wanted[np.argsort(suspicion)[:-_MOST_SUSPECTS]] = False
        is_wanted[_shown(sites, most_rows)] = True
    wanted = np.split(is_wanted, np.cumsum([len(block) for block in blocks], dtype=int))
    tables = [_statistics(_as_floats(block), prob, mask) for block, mask in zip(blocks, wanted)]
    columns = dict(zip(_COLUMNS, np.hstack([np.empty((len(_COLUMNS), 0)), *tables])))
    return Summary(tuple(rows), tuple(sites), columns, prob, is_screened=not is_wanted.all())


def _shown(sites: Sequence[str], most_rows: int) -> list[int]:
    if len(sites) <= most_rows:
        return list(range(len(sites)))
    groups = [list(rows) for _, rows in itertools.groupby(range(len(sites)), sites.__getitem__)]
    per_site = 1
    while sum(min(len(rows), per_site + 1) for rows in groups) <= most_rows:
        per_site += 1
    return [index for rows in groups for index in rows[:per_site]][:most_rows]


def _as_floats(block: NDArray[Any]) -> Column:
    return np.ascontiguousarray(block, dtype=np.float64)


def _stickiness(draws: Column) -> Column:
    """How much stretches of the chains differ in their share of low, high or outlying draws."""
    elements, chains, length = draws.shape
    if length < FEWEST_DRAWS:
        return np.zeros(elements)
    stretches = draws[..., length % _STRETCHES :].reshape(elements, chains * _STRETCHES, -1)
    ordered = np.sort(stretches.reshape(elements, -1))
    worst = np.zeros(elements)
    for share in (0.05, 0.5, 0.95):
        is_below = stretches <= ordered[:, int(share * ordered.shape[1]), None, None]
        spread = np.var(np.count_nonzero(is_below, axis=-1), axis=-1)
        worst = np.maximum(worst, spread / (share * (1.0 - share)))
    return worst


def _row_names(name: str, shape: tuple[int, ...], plates: Sequence[Plate | None]) -> list[str]:
    if not shape:
        return [name]
    axes = [
        range(size) if plate is None or plate.labels is None else plate.labels
        for size, plate in zip(shape, plates or [None] * len(shape))
    ]
    return [f"{name}[{', '.join(map(str, index))}]" for index in itertools.product(*axes)]


def _statistics(draws: Column, prob: float, is_wanted: NDArray[np.bool_]) -> Column:
    """The columns, for draws of shape (element, chain, draw). Unwanted rows get mean and sd."""
    # Imported late because it takes longer than many fits.
    from arviz_stats.base import array_stats

    elements, chains, length = draws.shape
    table = np.full((len(_COLUMNS), elements), np.nan)
    if draws.size == 0:
        return table
    pooled = draws.reshape(elements, -1)
    is_finite = np.isfinite(pooled).all(axis=1)
    varies = is_finite & (pooled != pooled[:, :1]).any(axis=1)
    with np.errstate(all="ignore"):
        table[0] = pooled.mean(axis=1)
        if chains * length > 1:
            table[1] = np.where(is_finite & ~varies, 0.0, pooled.std(axis=1, ddof=1))
        ends = [0.5 - 0.5 * prob, 0.5 + 0.5 * prob]
        table[2:4, is_wanted] = np.quantile(pooled[is_wanted], ends, axis=1)
        varies &= is_wanted
        if length >= FEWEST_DRAWS and varies.any():
            varying = draws[varies]
            table[4, varies] = array_stats.rhat(_halves(varying) if chains == 1 else varying)
            table[5, varies] = array_stats.ess(varying, method="bulk")
            table[6, varies] = array_stats.ess(varying, method="tail", prob=0.05)
    return table


def _halves(draws: Column) -> Column:
    """R-hat compares chains, so a lone chain is cut in two."""
    return draws[..., draws.shape[-1] % 2 :].reshape(len(draws), 2, -1)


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
