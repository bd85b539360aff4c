"""The results, as Markdown tables."""

from dataclasses import dataclass, field
from statistics import geometric_mean

from benchmarks.plan import OURS, SETTINGS
from benchmarks.posteriors import GROUPS
from benchmarks.scores import Score

Column = dict[str, float]  # By posterior. One that was not run is absent.


@dataclass
class Results:
    posteriors: list[str]
    scores: dict[tuple[str, str, str], Score] = field(
        default_factory=dict
    )  # Engine, setting, name.
    start_up: dict[str, Column] = field(default_factory=dict)  # Seconds, by engine.
    problems: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # Posteriors that have no reference.


def render(results: Results) -> str:
    sections = [
        _efficiency(results),
        _time_per_step(results),
        _start_up(results),
        _checks(results),
    ]
    return "\n\n".join(sections)


def _efficiency(results: Results) -> str:
    columns = _by_setting(results, "ess_per_second")
    peers = [column for label, column in columns.items() if label != OURS]
    best = {name: max(p[name] for p in peers if name in p) for peer in peers for name in peer}
    ratios = {f"{OURS} / best peer": _ratio(columns[OURS], best)}
    return _table("Smallest bulk ESS per second", results.posteriors, columns | ratios, ratios)


def _time_per_step(results: Results) -> str:
    columns = _by_setting(results, "microseconds_per_step")
    ratios = {f"numpyro diagonal / {OURS}": _ratio(columns["numpyro diagonal"], columns[OURS])}
    return _table("Microseconds per leapfrog step", results.posteriors, columns | ratios, ratios)


def _start_up(results: Results) -> str:
    # Engines skip different posteriors, so a mean of their times would not compare like with like.
    return _table("Seconds from a new process to draws", results.posteriors, results.start_up, {})


def _checks(results: Results) -> str:
    lines = [f"- FAILED: {problem}" for problem in results.problems]
    if results.unchecked:
        lines.append(f"- No reference to check against: {', '.join(results.unchecked)}.")
    return "\n".join(["## Checks", "", *(lines or ["The posterior means match the references."])])


def _by_setting(results: Results, figure: str) -> dict[str, Column]:
    columns = {_label(engine, setting): {} for engine in SETTINGS for setting in SETTINGS[engine]}
    for (engine, setting, posterior), score in results.scores.items():
        if (value := getattr(score, figure)) is not None:
            columns[_label(engine, setting)][posterior] = value
    return columns


def _label(engine: str, setting: str) -> str:
    return engine if engine == OURS else f"{engine} {setting}"


def _ratio(above: Column, below: Column) -> Column:
    return {name: above[name] / below[name] for name in above if name in below}


def _table(
    title: str, posteriors: list[str], columns: dict[str, Column], averaged: dict[str, Column]
) -> str:
    columns = {label: column for label, column in columns.items() if column}
    rows = [["Posterior", *columns], ["---", *["---:"] * len(columns)]]

    def add_means(heading: str, names: list[str]) -> None:
        found = {label: [x[name] for name in names if name in x] for label, x in averaged.items()}
        if any(found.values()):
            cells = (cell(geometric_mean(found[x])) if found.get(x) else "" for x in columns)
            rows.append([f"Geometric mean, {heading}", *cells])

    for group, members in GROUPS.items():
        names = [name for name in posteriors if name in members]
        rows += [[name, *(cell(x.get(name)) for x in columns.values())] for name in names]
        add_means(group, names)
    if all(members.keys() & posteriors for members in GROUPS.values()):
        add_means("all", posteriors)
    return "\n".join([f"## {title}", "", *(f"| {' | '.join(row)} |" for row in rows)])


def cell(value: float | None) -> str:
    """Three significant figures, without an exponent."""
    if value is None:
        return "-"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:#.3g}"
