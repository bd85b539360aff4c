"""The results, as Markdown tables."""

from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

from benchmarks.plan import OURS, SETTINGS
from benchmarks.posteriors import GROUPS, POSTERIORS
from benchmarks.record import FAILED, Entry
from benchmarks.scores import load_reference, mismatch

Column = dict[str, float]  # By posterior. One that has no figure is absent.


def render(entries: list[Entry], problems: list[str]) -> str:
    sections = [
        _efficiency(entries),
        _time_per_step(entries),
        _table("Largest R-hat", entries, "r_hat", "{:.3f}".format),
        _table("Divergences per fit", entries, "divergences", "{:,.1f}".format),
        "## Checks",
        "\n".join(f"- FAILED: {x}" for x in problems) or "The posterior means agree.",
    ]
    return "\n\n".join(sections)


def find_problems(entries: list[Entry], folder: Path) -> list[str]:
    """Means are checked against the reference on file, or else the peer with the largest ESS."""
    problems = [f"{_label(x)} did not finish {x.posterior}." for x in entries if x.excuse == FAILED]
    for posterior in POSTERIORS:
        scored = [x for x in entries if x.posterior == posterior and x.score]
        source, reference = "the reference", load_reference(posterior, folder)
        if reference is None and (peers := [x for x in scored if x.engine != OURS]):
            best = max(peers, key=lambda x: x.score.ess)
            source, reference = _label(best), best.score.moments
        for entry in scored:
            if reference and (how := mismatch(entry.score.moments, reference)):
                problems.append(f"{_label(entry)} on {posterior}, against {source}: {how}")
    return problems


def cell(value: float | None) -> str:
    """Three significant figures, without an exponent."""
    if value is None:
        return "-"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:#.3g}"


def _efficiency(entries: list[Entry]) -> str:
    columns = _columns(entries, "ess_per_second")
    peers = [column for label, column in columns.items() if label != OURS]
    best = {name: max(p[name] for p in peers if name in p) for peer in peers for name in peer}
    ratio = f"{OURS} / best peer", _ratio(columns.get(OURS, {}), best)
    return _table("Smallest bulk ESS per second", entries, "ess_per_second", cell, ratio)


def _time_per_step(entries: list[Entry]) -> str:
    figure, yardstick = "microseconds_per_step", "numpyro diagonal"
    columns = _columns(entries, figure)
    ratio = f"{yardstick} / {OURS}", _ratio(columns.get(yardstick, {}), columns.get(OURS, {}))
    return _table("Microseconds per leapfrog step", entries, figure, cell, ratio)


def _label(entry: Entry) -> str:
    return OURS if entry.engine == OURS else f"{entry.engine} {entry.setting}"


def _columns(entries: list[Entry], figure: str) -> dict[str, Column]:
    order = [(engine, setting) for engine in SETTINGS for setting in SETTINGS[engine]]
    columns: dict[str, Column] = {}
    for entry in sorted(entries, key=lambda x: order.index((x.engine, x.setting))):
        column = columns.setdefault(_label(entry), {})
        if entry.score:
            column[entry.posterior] = getattr(entry.score, figure)
    return columns


def _ratio(above: Column, below: Column) -> Column:
    return {name: above[name] / below[name] for name in above if name in below}


def _table(
    title: str,
    entries: list[Entry],
    figure: str,
    show: Callable[[float], str],
    last: tuple[str, Column] = ("", {}),
) -> str:
    """`last` is the heading and the figures of a column of ratios, which are also averaged."""
    heading, ratios = last
    columns = _columns(entries, figure) | ({heading: ratios} if ratios else {})
    cells = {(_label(x), x.posterior): x.excuse for x in entries}
    cells |= {(label, name): show(x[name]) for label, x in columns.items() for name in x}
    measured = {entry.posterior for entry in entries}
    rows = [["Posterior", *columns], ["---", *["---:"] * len(columns)]]
    for group, members in (*GROUPS.items(), ("all", POSTERIORS)):
        if group != "all":
            names = [name for name in members if name in measured]
            rows += [[name, *(cells.get((x, name), "-") for x in columns)] for name in names]
        if found := [ratios[name] for name in members if name in ratios]:
            blanks = [""] * (len(columns) - 1)
            rows.append([f"Geometric mean, {group}", *blanks, cell(geometric_mean(found))])
    return "\n".join([f"## {title}", "", *(f"| {' | '.join(row)} |" for row in rows)])
