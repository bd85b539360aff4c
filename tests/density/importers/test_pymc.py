"""`from_pymc`, against PyMC's own densities and against closed forms."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from quincunx.results.likelihood import pointwise_log_likelihood
from tests.monte_carlo import assert_mean, assert_moments

pm = pytest.importorskip("pymc")

import pytensor  # noqa: E402
import pytensor.tensor as pt  # noqa: E402
from pymc.distributions import transforms  # noqa: E402

from tests.density.importers import pymc_models  # noqa: E402
from tests.density.importers.pymc_models import group, x, y  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
IN_PYTHON = pytensor.compile.mode.Mode("py", pytensor.compile.mode.OPT_STABILIZE)


@pytest.fixture(autouse=True)
def no_c_compiler():
    with pytensor.config.change_flags(cxx=""):
        yield


def built(declare):
    with pm.Model() as model:
        declare()
    return model


def terms_by_pymc(model, values):
    """Each variable's log density and each Deterministic, by name, at constrained values."""
    free = {rv: rv.type() for rv in model.free_RVs}
    given = free | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    others = model.potentials + model.deterministics
    terms = [*pm.logprob.conditional_logp(given).values()]
    terms += pytensor.graph.clone_replace(others, given) if others else []
    function = model.compile_fn(
        terms, inputs=list(free.values()), point_fn=False, mode=IN_PYTHON, on_unused_input="ignore"
    )
    results = function(*(values[rv.name].astype(rv.dtype) for rv in free))
    return dict(zip([variable.name for variable in [*given, *others]], results))


def assert_matches_pymc(model, rtol=1e-6):  # PyMC takes the logs of small constants in float32.
    density = qx.from_pymc(model, backend="native")
    point, step = np.random.default_rng(1).uniform(-0.8, 0.8, (2, density.dim))
    values = density.constrain(point)
    assert set(values) == {variable.name for variable in model.free_RVs + model.deterministics}
    expected = terms_by_pymc(model, values)
    for variable in model.deterministics:
        np.testing.assert_allclose(values[variable.name], expected[variable.name], rtol=rtol)
    terms = qx.jit(density.flat.checked_terms)(point)
    for variable in model.basic_RVs + model.potentials:
        term = terms[density.flat.terms.places[variable.name]]
        assert np.isfinite(term)
        np.testing.assert_allclose(term, expected[variable.name].sum(), rtol, rtol)
    ahead, behind = (density.value_and_grad(point + h * step)[0] for h in (1e-6, -1e-6))
    slope = density.value_and_grad(point)[1] @ step
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-5)
    return density, values, expected


@pytest.mark.parametrize("declare", pymc_models.MODELS)
def test_densities_are_those_of_pymc(declare):
    assert_matches_pymc(built(declare))


def test_pointwise_log_likelihood_is_that_of_pymc():
    def declare():
        pymc_models.missing_values()
        pm.AR("ar", [0.5], pm.HalfNormal("s"), init_dist=pm.Normal.dist(), observed=y)

    density, values, expected = assert_matches_pymc(model := built(declare))
    found = pointwise_log_likelihood(density.flat, {k: v[None, None] for k, v in values.items()})
    assert set(found) == {rv.name for rv in model.observed_RVs}
    for name, terms in found.items():
        np.testing.assert_allclose(terms[0, 0], expected[name], rtol=1e-6, strict=True)


def test_float32_model_is_computed_in_float64():
    with pytensor.config.change_flags(floatX="float32"):
        assert_matches_pymc(built(pymc_models.regression), rtol=1e-4)


def test_transforms_keep_their_jacobians():
    with pm.Model() as model:
        a = pm.Normal("a", transform=transforms.Interval(-1, 2))
        pm.Uniform("b", a, 3)
        pm.Uniform("c", 0, 10, default_transform=transforms.Interval(1, 2))
        pm.Beta("d", 2, 2, shape=2, transform=transforms.ordered)
    density, point = qx.from_pymc(model), np.array([0.3, -0.4, 0.9, 0.2, -1.1])
    names = [variable.name for variable in model.value_vars]
    expected = model.compile_logp(mode=IN_PYTHON)(dict(zip(names, [*point[:3], point[3:]])))
    np.testing.assert_allclose(density.value_and_grad(point)[0], expected, rtol=1e-6)
    np.testing.assert_allclose(density.unconstrain(density.constrain(point)), point)


def test_common_families_become_ours():
    """Only then can warm-up recentre them."""
    for declare, names in {pymc_models.regression: ("a",), pymc_models.series: ("walk",)}.items():
        assert qx.from_pymc(built(declare)).flat.terms.hierarchical == names


def test_recentred_walk_has_its_exact_moments():
    with pm.Model() as model:
        scale = pm.LogNormal("scale", 0, 0.3)
        pm.GaussianRandomWalk("walk", 0.5, scale, init_dist=pm.Normal.dist(2, 0.1), shape=6)
    walk, steps = qx.mcmc(qx.from_pymc(model), seed=0)["walk"], np.arange(6)
    assert_moments(walk, 2 + 0.5 * steps, np.sqrt(0.01 + steps * np.exp(2 * 0.3**2)))


def test_discrete_variables_are_summed_out_or_sampled():
    with pm.Model() as model:
        label, tries = pm.Bernoulli("label", 0.3), pm.Geometric("tries", 0.4)
        pm.Normal("y", pm.Normal("noise") + label + tries, observed=3.0)
    density = qx.from_pymc(model)
    assert [piece.name for piece in density.flat.pieces] == ["noise", "tries"]
    fit, (labels, counts) = qx.mcmc(density, seed=0), np.mgrid[:2, 1:60]
    assert fit.backend == "native"
    weights = stats.bernoulli.pmf(labels, 0.3) * stats.geom.pmf(counts, 0.4)
    weights *= stats.norm.pdf(3.0, labels + counts, np.sqrt(2))
    assert_mean(fit["label"], np.average(labels, weights=weights))
    assert_mean(fit["tries"], np.average(counts, weights=weights))


def test_dims_label_every_axis():
    with pm.Model(coords={"county": ["x", "y"], "kind": ["p", "q", "r"]}) as model:
        shares = pm.Dirichlet("shares", np.ones(3), dims=("county", "kind"))
        pm.Deterministic("odds", (shares / (1 - shares)).T, dims=("kind", "county"))
    labels = qx.from_pymc(model).flat.labels
    axes = [("county", ("x", "y")), ("kind", ("p", "q", "r"))]
    assert [(axis.name, axis.labels) for axis in labels["shares"]] == axes
    assert [(axis.name, axis.labels) for axis in labels["odds"]] == axes[::-1]


def test_chains_start_at_initval():
    with pm.Model() as model:
        a = pm.Normal("a", 0, 100, initval=-50)
        pm.Potential("modes", pt.logaddexp(-((a - 1) ** 2), -((a + 50) ** 2)))
    assert np.all(qx.mcmc(qx.from_pymc(model), seed=0, draws=50)["a"] < -40)


def test_data_are_those_at_the_time_of_the_call():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), observed=pm.Data("ys", [1.0]))
        before = qx.from_pymc(model)
        pm.set_data({"ys": [2.0, 3.0]})
    assert before.value_and_grad([0.0])[1] == 1.0
    assert qx.from_pymc(model).value_and_grad([0.0])[1] == 5.0


def test_predicts_for_new_rows_and_groups():
    density = qx.from_pymc(built(pymc_models.regression))
    fit = qx.mcmc(density, seed=0)
    rows = {"x": [0.5, 2.0], "g": [3, 4], "county": list("abcde")}
    new = qx.predict(density, rows, fit, new_groups=True, seed=0)
    np.testing.assert_allclose(new["mean"][..., 0], fit["a"][..., 3] + 0.5 * fit["b"])
    assert_moments((new["a"][..., 4] - fit["mu"]) / fit["tau"], 0.0, 1.0)
    assert_moments((new["y"] - new["mean"]) / fit["sigma"][..., None], 0.0, 1.0)
    with pytest.raises(qx.ModelError, match=r"site 'mean' .* shapes \(\d+,\) and \(\d+,\)"):
        qx.predict(density, {"x": [0.5, 2.0]}, fit)
    with pytest.raises(qx.ModelError, match=r"'g' holds whole numbers, but is given 0\.5"):
        qx.predict(density, {"x": [0.5], "g": [0.5]}, fit)


def test_prior_draws_follow_the_graph_and_the_transforms():
    with pm.Model() as model:
        pm.Uniform("sorted", shape=3, transform=transforms.ordered)
        pm.Normal("half", transform=transforms.log)
        pm.Wald("wald", mu=2, lam=8)
        pm.AR("ar", [0.5], init_dist=pm.Normal.dist(), shape=3)
        pm.LKJCholeskyCov("L", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))
    prior = qx.predict(qx.from_pymc(model), seed=0)
    assert_mean(prior["sorted"], [0.25, 0.5, 0.75])
    assert_moments(prior["half"], stats.halfnorm.mean(), stats.halfnorm.std())
    assert_moments(prior["wald"], 2.0, 1.0)
    assert_moments(prior["ar"], 0.0, np.sqrt([1, 1.25, 1.3125]))
    assert_moments(prior["L_corr"][..., 2, 1], 0.0, np.sqrt(1 / 6))


def test_prior_draws_of_two_correlated_effects():
    """PyMC draws these by a scan of no steps."""
    model = built(lambda: pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.Exponential.dist(1)))
    prior = qx.predict(qx.from_pymc(model), seed=0)
    assert_moments(prior["L_corr"][..., 1, 0], 0.0, np.sqrt(1 / 5))


def test_prior_that_a_transform_reweights_is_refused():
    density = qx.from_pymc(built(lambda: pm.Normal("b", pm.Normal("a"), transform=transforms.log)))
    with pytest.raises(qx.ModelError, match=r"site 'b' .* leaves out part"):
        qx.predict(density)


def test_failed_check_rejects_the_point():
    def declare():
        bounded = pm.distributions.dist_math.check_parameters(
            -(a := pm.Flat("a")), a > 0, msg="a > 0"
        )
        pm.Potential("p", bounded)

    density = qx.from_pymc(built(declare))
    assert [density.value_and_grad([a])[0] for a in (2.0, -2.0)] == [-2.0, -np.inf]
    with pytest.raises(qx.ValidationError, match=r"site 'p' .* check 'a > 0'"):
        qx.mcmc(density, initial_values={"a": -1.0})


def test_op_written_in_python_runs_on_xla():
    class Cube(pytensor.graph.Op):
        itypes = otypes = (pt.dvector,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = inputs[0] ** 3

        def grad(self, inputs, cotangents):
            return [3 * inputs[0] ** 2 * cotangents[0]]

    density = qx.from_pymc(built(lambda: pm.Potential("p", Cube()(pm.Flat("a", shape=2)))))
    assert "pure_callback" in density.fallback_reason
    value, gradient = density.value_and_grad([0.1, 2.0])
    np.testing.assert_allclose([value, *gradient], [8.001, 0.03, 12.0], rtol=1e-14)


MISTAKES = {
    "out of bounds": lambda: pm.Normal("y", pm.Normal("a", shape=3)[pm.Data("g", group)]),
    "sigma > 0": lambda: pm.Moyal("y", pm.Normal("a"), -1, observed=y),
    "scale must be positive": lambda: pm.Normal("y", pm.Normal("a"), -1, observed=y),
    r"shape \(12, 1\)": lambda: pm.Normal("y", pm.Normal("a") * x, observed=y[:, None]),
    "not a variable of this model": lambda: pm.Normal("y", pm.Normal.dist()),
    "total_size": lambda: pm.Normal("y", pm.Normal("a"), observed=y, total_size=100),
    "fixed sizes": lambda: pm.Potential("y", pt.as_tensor(x)[: pm.Poisson("n", 3)].sum()),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_name_the_variable(words):
    with pytest.raises(qx.QuincunxError, match=rf"site 'y' \(test_pymc.py:\d+\).*{words}"):
        qx.from_pymc(built(MISTAKES[words]))


def test_refuses_what_is_not_a_model():
    with pytest.raises(qx.ModelError, match=r"needs a pymc\.Model"):
        qx.from_pymc(pymc_models.regression)


def test_changes_no_global_setting():
    program = """
import os, jax, pymc as pm, quincunx as qx
before = jax.config.jax_enable_x64, dict(os.environ)
with pm.Model() as model:
    pm.Moyal("y", pm.Normal("a"), observed=[1.0, 2.0])
qx.from_pymc(model)
assert before == (jax.config.jax_enable_x64, dict(os.environ))
import pymc.dims  # It registers rewrites, which asking for them too early would prevent.
"""
    subprocess.run([sys.executable, "-c", program], check=True)
