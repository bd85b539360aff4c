"""A fit and its predictions, arranged in the groups of ArviZ's schema."""

from collections.abc import Collection, Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from quincunx.compiler.jit import Backend
from quincunx.density.terms import Observed
from quincunx.errors import QuincunxError, warn_user
from quincunx.results.export.groups import Dimension, Group, Namer, Variable
from quincunx.results.export.labels import as_coordinate
from quincunx.results.likelihood import observations, pointwise_log_likelihood
from quincunx.results.rows import Labels

if TYPE_CHECKING:
    from quincunx.results.posterior import Posterior

Draws = Mapping[str, NDArray[Any]]


class Evidence(NamedTuple):
    """What a fit needs its model for, and so what a file keeps in the model's place."""

    observed: Mapping[str, Observed]
    log_likelihood: Draws


def evidence_of(fit: "Posterior", log_likelihood: bool | None) -> Evidence:
    """With the log likelihood, without it, or for None with it if it can be had."""
    if log_likelihood not in (None, True, False):
        raise QuincunxError(f"log_likelihood must be True, False or None, not {log_likelihood!r}.")
    if fit.flat is None:
        observed, pointwise = fit.stored_evidence or ({}, {})
        if log_likelihood and fit.observed and not pointwise:
            raise QuincunxError(
                "This fit has no log likelihood, and no longer has its model to compute one. To "
                "keep it, use fit.save(path), not pickle and not log_likelihood=False. To "
                "fit_many, pass log_likelihood=True."
            )
        return Evidence(observed, {} if log_likelihood is False else pointwise)
    observed, pointwise = observations(fit.flat), {}
    if log_likelihood is not False and fit.size[1]:
        try:
            backend: Backend = "xla" if fit.backend == "xla" else "auto"
            pointwise = pointwise_log_likelihood(fit.flat, fit.draws, backend)
        except QuincunxError as error:
            if log_likelihood:
                raise
            warn_user(UserWarning(f"The log likelihood is left out. {error}"))
    return Evidence(observed, pointwise)


def arrange(
    fit: "Posterior",
    evidence: Evidence,
    prior: Draws | None = None,
    posterior_predictive: Draws | None = None,
) -> dict[str, Group]:
    """The groups that have anything in them."""
    _check_predictions("prior", prior, is_prior=True)
    _check_predictions("posterior_predictive", posterior_predictive, is_prior=False)
    schema = _Schema(evidence.observed, fit, [*(prior or ()), *(posterior_predictive or ())])
    groups = {
        "posterior": schema.of_draws(fit.draws, fit.labels),
        "sample_stats": of_statistics(fit.stats),
        "observed_data": schema.observed_data(),
        "constant_data": schema.data_with_gaps(),
        "log_likelihood": schema.log_likelihood(evidence.log_likelihood),
    }
    if prior is not None:
        groups["prior"], groups["prior_predictive"] = schema.of_predictions(prior)
    if posterior_predictive is not None:
        _, groups["posterior_predictive"] = schema.of_predictions(posterior_predictive)
    _keep_counts_whole(groups)
    groups["posterior"].attributes |= {"inference_library": "quincunx", "method": fit.method}
    return {name: group for name, group in groups.items() if group.variables}


class _Schema:
    """ArviZ cannot skip a missing observation, so a site with gaps keeps only its other entries.

    They lie along one dimension, which its data, log likelihood and predictions share.
    """

    def __init__(
        self, observed: Mapping[str, Observed], fit: "Posterior", others: Collection[str]
    ) -> None:
        self._observed, self._fit = observed, fit
        self._namer = Namer([*fit.draws, *observed, *others])

    def of_draws(self, draws: Draws, labels: Labels) -> Group:
        return Group({site: self._of_draws(site, x, labels) for site, x in draws.items()})

    def observed_data(self) -> Group:
        return Group({site: self._without_gaps(site, self._data(site)) for site in self._observed})

    def data_with_gaps(self) -> Group:
        variables: dict[Hashable, Variable] = {}
        for site, (_, _, counted) in self._observed.items():
            if not counted.all():
                variables[site] = whole = self._data(site)
                name = self._namer.name((site, "counted"), f"{site}_counted")
                variables[site, "counted"] = Variable(name, counted, whole.dims[: counted.ndim])
        return Group(variables)

    def log_likelihood(self, pointwise: Draws) -> Group:
        variables = {}
        for site, values in pointwise.items():
            counted = self._observed[site].counted
            dims = self._data(site).dims[: counted.ndim] if counted.all() else (self._kept(site),)
            dims = self._namer.sample_dims(values) + dims
            variables[site] = Variable(self._namer.name(site), values, dims)
        return Group(variables)

    def of_predictions(self, draws: Draws) -> tuple[Group, Group]:
        """Those of the other sites, and those of the observed ones."""
        outcomes = {*getattr(draws, "observed", ()), *self._fit.observed}
        labels = getattr(draws, "labels", None) or self._fitted_labels(draws)
        others, observed = Group(), Group()
        for site, variable in self.of_draws(draws, labels).variables.items():
            if site in self._observed and variable.dims[2:] == self._data(site).dims:
                variable = self._without_gaps(site, variable, leading=2)
            (observed if site in outcomes else others).variables[site] = variable
        return others, observed

    def _fitted_labels(self, draws: Draws) -> Labels:
        """For draws that carry none, where their shapes are as fitted."""
        known = {site: (x.values.shape, x.axes) for site, x in self._observed.items()}
        for site, values in self._fit.draws.items():
            known[site] = values.shape[2:], tuple(self._fit.labels.get(site, ()))
        return {
            site: axes
            for site, (shape, axes) in known.items()
            if site in draws and np.shape(draws[site])[2:] == shape
        }

    def _of_draws(self, site: str, values: NDArray[Any], labels: Labels) -> Variable:
        values = np.asarray(values)
        if values.dtype == bool:  # Of which ArviZ cannot take quantiles.
            values = values.view(np.int8)
        dims = self._namer.dims(site, values.shape[2:], labels.get(site))
        return Variable(self._namer.name(site), values, self._namer.sample_dims(values) + dims)

    def _data(self, site: str) -> Variable:
        values, axes, _ = self._observed[site]
        return Variable(self._namer.name(site), values, self._namer.dims(site, values.shape, axes))

    def _without_gaps(self, site: str, whole: Variable, leading: int = 0) -> Variable:
        counted = self._observed[site].counted
        if counted.all():
            return whole
        dims = (*whole.dims[:leading], self._kept(site), *whole.dims[leading + counted.ndim :])
        return Variable(whole.name, whole.values[(slice(None),) * leading + (counted,)], dims)

    def _kept(self, site: str) -> Dimension:
        """Labelled as the entries were, with the labels of several axes joined."""
        counted, data = self._observed[site].counted, self._data(site)
        places = np.nonzero(np.atleast_1d(counted))
        axes = [dim.coordinate[at] for dim, at in zip(data.dims[: counted.ndim], places)]
        if len(axes) > 1:
            axes = [as_coordinate(list(zip(*axes)))]
        return self._namer.dimension(("kept", site), f"{data.name}_observed", (axes or places)[0])


def of_statistics(stats: Draws) -> Group:
    namer = Namer(stats)  # Their own, since a site may be called "energy".
    return Group(
        {
            name: Variable(
                namer.name(name), x, namer.sample_dims(x) + namer.dims(name, x.shape[2:], None)
            )
            for name, x in stats.items()
        }
    )


def _keep_counts_whole(groups: dict[str, Group]) -> None:
    """A NaN makes floats of a column of counts, but ArviZ tells discrete data by their type."""
    observed = groups["observed_data"].variables
    for name in {"prior_predictive", "posterior_predictive"} & set(groups):
        for site, drawn in groups[name].variables.items():
            data = observed.get(site)
            if data and drawn.values.dtype.kind in "iu" and not np.any(data.values % 1):
                observed[site] = Variable(data.name, data.values.astype(np.int64), data.dims)


def _check_predictions(name: str, draws: Draws | None, is_prior: bool) -> None:
    if draws is None:
        return
    is_mapping = isinstance(draws, Mapping)
    sizes = {np.shape(values)[:2] for values in draws.values()} if is_mapping else set()
    if len(sizes) != 1 or len(sizes.pop()) != 2:
        raise QuincunxError(
            f"{name} must be a result of qx.predict: arrays by site, which all begin with the "
            "same axes of chains and draws."
        )
    if getattr(draws, "is_prior", is_prior) != is_prior:
        raise QuincunxError(
            f"{name} was given draws from the {'posterior' if is_prior else 'prior'}. "
            f"Call qx.predict {'without' if is_prior else 'with'} the fit."
        )
