"""ArviZ's plots of a fit, with a choice of quantities that stays legible among thousands."""

import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from quincunx.density.log_density import LogDensity
from quincunx.errors import QuincunxError
from quincunx.mcmc.settings import require_integer
from quincunx.results.divergences import associated
from quincunx.results.export.groups import Dimension, Group, Namer, Variable, as_tree
from quincunx.results.export.schema import Draws, arrange, evidence_of, of_statistics
from quincunx.results.mixing import worst_mixing
from quincunx.results.nested import nested_mixing
from quincunx.results.posterior import Names, Posterior
from quincunx.results.prediction import predict
from quincunx.results.rows import Floats, Indices, Rows
from quincunx.wording import quoted, suggestion

if TYPE_CHECKING:
    from xarray import DataTree

_CANDIDATES_FOR_EACH = 8  # Since some rows may be constant.
_PREDICTIONS = 400
_MOST_BARS = 40
_MOST_PANELS = 12
_LONE = Dimension("lone observation", np.arange(1))
# Matplotlib reads text between dollar signs as a formula, and no variable's name has a slash.
_AS_SHOWN = str.maketrans({"$": r"\$", "/": "\N{DIVISION SLASH}"})


def plot_trace(fit: Posterior, sites: Names, most: int, options: dict[str, Any]) -> Any:
    arviz, (tree, title) = _arviz(), _scalars(fit, sites, most)
    defaults = {"compact": False, "figure_kwargs": _size(10.0, 0.6 + 1.7 * len(tree["posterior"]))}
    return _finished(arviz.plot_trace_dist(tree, **defaults | options), title)


def plot_pair(fit: Posterior, sites: Names, most: int, options: dict[str, Any]) -> Any:
    arviz, (tree, title) = _arviz(), _scalars(fit, sites, most)
    if (count := len(tree["posterior"].data_vars)) < 2:
        raise QuincunxError("A pair plot needs two quantities that vary, but there is only one.")
    visuals = {"scatter": {"alpha": 0.25, "size": 6}, "divergence": "diverging" in fit.stats}
    defaults = {"visuals": visuals, "figure_kwargs": _size(*[3.0 + 1.4 * count] * 2)}
    return _finished(arviz.plot_pair(tree, **defaults | options), title)


def plot_ppc(
    fit: Posterior, predictions: Draws | None, sites: Names, options: dict[str, Any]
) -> Any:
    arviz, evidence = _arviz(), evidence_of(fit, log_likelihood=False)
    observed = [name for name, x in evidence.observed.items() if x.counted.any()]
    if not observed:
        raise QuincunxError("A predictive check needs observed data, and this fit has none.")
    names = observed[:_MOST_PANELS] if sites is None else _as_list(sites)
    for name in names:
        if name not in observed:
            raise QuincunxError(f"{name!r} has no observations. These have: {quoted(observed)}.")
    if predictions is None:
        predictions = _replicates(fit, names)
    elif not isinstance(predictions, Mapping):
        raise QuincunxError(
            f"predictions must be a result of qx.predict, not a {type(predictions).__name__}. To "
            "choose the sites, pass sites=[...]."
        )
    is_prior = getattr(predictions, "is_prior", False)
    group = "prior_predictive" if is_prior else "posterior_predictive"
    groups = arrange(fit, evidence, **{"prior" if is_prior else group: predictions})
    drawn, data = groups.get(group, Group()).variables, groups["observed_data"].variables
    if unfit := [x for x in names if x not in drawn or drawn[x].dims[2:] != data[x].dims]:
        raise QuincunxError(
            f"The predictions have no draws of {quoted(unfit)} for the rows that were fitted, so "
            "they cannot be compared with the data. Call qx.predict with the data of the fit."
        )
    drawn, data = _with_rows(drawn, names, leading=2), _with_rows(data, names, leading=0)
    tree = as_tree({group: Group(drawn), "observed_data": Group(data)})
    plot, defaults = _check_for(list(drawn.values()), list(data.values()))
    columns = min(len(names), 4)
    size = _size(3.0 + 4.0 * columns, 4.0 * math.ceil(len(names) / columns))
    defaults |= {"group": group, "figure_kwargs": size}
    return _finished(getattr(arviz, plot)(tree, **defaults | options))


def _with_rows(
    variables: dict[str, Variable], names: list[str], leading: int
) -> dict[str, Variable]:
    """Those that are named. ArviZ needs even a lone observation to lie along a dimension."""
    return {
        name: x
        if len(x.dims) > leading
        else Variable(x.name, x.values[..., None], (*x.dims, _LONE))
        for name, x in zip(names, map(variables.__getitem__, names))
    }


def _check_for(drawn: list[Variable], data: list[Variable]) -> tuple[str, dict[str, Any]]:
    """The name of the plot that suits the kind of data, and its options."""
    if all(x.values.size == 1 for x in data):
        return "plot_ppc_tstat", {"t_stat": "mean", "kind": "hist"}
    is_discrete = [x.values.dtype.kind != "f" for x in drawn]
    if all(is_discrete) and all(x.values.min() >= 0 for x in (*drawn, *data)):
        greatest = max(x.values.max() for x in (*drawn, *data))
        if greatest < _MOST_BARS:
            return "plot_ppc_pava" if greatest <= 1 else "plot_ppc_rootogram", {}
    options = {"num_samples": min(50, np.prod(drawn[0].values.shape[:2]))}
    is_smooth = not any(is_discrete) and all(x.values.size >= 20 for x in data)
    visuals: dict[str, Any] = {"observed_dist": {}}  # ArviZ would leave it out beside a prior.
    return "plot_ppc_dist", options | {"kind": "kde" if is_smooth else "ecdf", "visuals": visuals}


def _replicates(fit: Posterior, sites: list[str]) -> Draws:
    if fit.flat is None:
        raise QuincunxError(
            "This fit no longer has its model, so pass the predictions: "
            "fit.plot_ppc(qx.predict(model, data, fit))."
        )
    chains, length = fit.size
    density, draws = LogDensity(fit.flat), min(length, math.ceil(_PREDICTIONS / chains))
    return predict(density, None, fit, draws=draws, sites=sites, seed=0)


def _scalars(fit: Posterior, sites: Names, most: int) -> tuple["DataTree", str | None]:
    """A tree with a variable for each row to draw, and a title if some were left out."""
    require_integer("most", most, 1)
    rows = Rows(fit.draws, fit.labels)
    if not rows.length:
        raise QuincunxError("There is nothing to plot: the fit has no draws yet.")
    wanted = np.arange(len(rows)) if sites is None else _rows_named(rows, _as_list(sites))
    chosen: dict[int, Floats] = {}
    for index in _by_interest(fit, rows, wanted)[: _CANDIDATES_FOR_EACH * most]:
        (values,) = rows.gather(np.array([index]))
        if 0 < np.ptp(values) < np.inf and len(chosen) < most:
            chosen[index] = values
    if not chosen:
        raise QuincunxError("There is nothing to plot: the draws are constant, or not finite.")
    stats, namer = of_statistics(fit.stats), Namer([])
    names = {index: namer.name(index, rows.name(index).translate(_AS_SHOWN)) for index in chosen}
    draws = {
        index: Variable(names[index], values, namer.sample_dims(values))
        for index, values in sorted(chosen.items())
    }
    title = f"{len(chosen)} of {len(wanted):,} quantities" if len(chosen) < len(wanted) else None
    return as_tree({"posterior": Group(draws), "sample_stats": stats}), title


def _by_interest(fit: Posterior, rows: Rows, wanted: Indices) -> list[int]:
    """Those with a problem, then parameters, then the rest, with the sites taking turns."""
    trouble = np.zeros(len(rows))
    if fit.is_of_chains:
        mixing = nested_mixing(rows, fit.superchains) if fit.superchains else worst_mixing(rows)
        is_bad = mixing.is_unmixed | mixing.is_imprecise
        trouble[mixing.indices[is_bad]] = 1 / mixing.ess[is_bad]
    if np.any(fit.stats.get("diverging", False)):
        trouble[list(associated(rows, fit.parameters, fit.stats["diverging"]))] = np.inf
    sites = rows.site_numbers(wanted)
    order = np.lexsort((-trouble[wanted], sites))
    wanted, sites = wanted[order], sites[order]
    turns = np.arange(len(wanted)) - np.searchsorted(sites, sites)
    is_derived = ~np.isin(wanted, rows.of_sites(fit.parameters))
    is_urgent = (trouble[wanted] > 0) & (turns == 0)
    ranked: list[int] = wanted[
        np.lexsort((-trouble[wanted], turns, is_derived, ~is_urgent))
    ].tolist()
    return ranked


def _rows_named(rows: Rows, names: list[str]) -> Indices:
    """Each name is a site's, or a row's as the summary has it."""
    others = [name for name in names if name not in rows.sites]
    numbers = {name: index for index, name in enumerate(rows.names())} if others else {}
    for name in others:
        if name not in numbers:
            raise QuincunxError(
                f"There is no site or row {name!r} to plot.{suggestion(name, rows.sites)} The "
                f"sites are: {quoted(rows.sites)}."
            )
    return np.union1d(rows.of_sites(names), np.array([numbers[name] for name in others], int))


def _as_list(sites: str | Sequence[str]) -> list[str]:
    if not (names := [sites] if isinstance(sites, str) else list(sites)):
        raise QuincunxError("sites is empty. Name some, or leave it out.")
    return names


def _size(width: float, height: float) -> dict[str, Any]:
    return {"figsize": (width, height)}


def _finished(plots: Any, title: str | None = None) -> Any:
    if plots.backend == "matplotlib":
        figure = plots.viz["figure"].item()
        figure.set_layout_engine("constrained")  # Or labels overlap the next panel.
        if title is not None:
            figure.suptitle(title)
    return plots


def _arviz() -> Any:
    if not find_spec("arviz_plots"):
        raise QuincunxError("Plots are drawn by ArviZ. Run: pip install 'quincunx[plots]'")
    import arviz_plots

    return arviz_plots
