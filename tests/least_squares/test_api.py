import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax import Array
from numpy.testing import assert_allclose

import quincunx as qx
from quincunx import distributions as dist
from tests.compiler.uncompilable import on_the_host
from tests.least_squares.cases import START, Reading, X, Y, by_scipy, decay, readings
from tests.monte_carlo import MOST_ERRORS, mean_and_error, sd_and_error

EXPECTED = by_scipy(decay, START)


@dataclasses.dataclass
class Undecorated:
    x: float
    y: float
    residual = Reading.residual


@qx.record
class Unannotated:
    x: Array
    y: Array
    residual = Reading.residual


FORMS = {
    "list": readings,
    "generator": lambda: iter(readings()),
    "stack": lambda: Reading(X, Y),
    "stacks": lambda: [Reading(X[:20], Y[:20]), Reading(X[20:], Y[20:])],
    "columns": lambda: Reading(pd.Series(X), pd.Series(Y)),
    "packed": lambda: qx.pack(readings()),
    "function": lambda: lambda params: decay(params, xp=jnp),
    "dataclasses": lambda: list(map(Undecorated, X, Y)),
    "stack without annotations": lambda: [Unannotated(X, Y)],
    "mixture": lambda: [*readings()[:9], Reading(X[9:-1], Y[9:-1]), readings()[-1].residual],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_residuals(form):
    solution = qx.least_squares(FORMS[form](), START)
    assert solution.converged and solution.backend == "native"
    assert_allclose(solution.value, EXPECTED.x, rtol=1e-8)
    assert solution.cost == pytest.approx(EXPECTED.cost, rel=1e-12)
    assert solution.initial_cost == pytest.approx(0.5 * (decay(START) ** 2).sum())


def test_parameters_come_back_in_their_form_and_in_float64():
    @qx.record
    class Shape:
        height: float
        rate: Array

    def residuals(params):
        shape, (level,) = params["shape"], params["offsets"]
        return decay((shape.height, shape.rate[0, 0], level), xp=jnp)

    start = {"shape": Shape(1, np.full((1, 1), 0.3, np.float32)), "offsets": [0], "unused": None}
    with jax.enable_x64(False):
        value = qx.least_squares(residuals, start).value
    assert jax.tree.structure(value) == jax.tree.structure(start)
    assert type(value["shape"].height) is float and value["shape"].rate.shape == (1, 1)
    found = [value["shape"].height, value["shape"].rate.item(), *value["offsets"]]
    assert_allclose(found, EXPECTED.x, rtol=1e-8)


def test_a_prepared_problem_is_solved_again_without_tracing():
    calls = []
    problem = qx.LeastSquares(lambda p: calls.append(0) or decay(p, xp=jnp), START)
    traces = len(calls)
    solutions = [problem.solve(), problem.solve(np.array([5.0, 2.0, 1.0]))]
    assert len(calls) == traces
    assert solutions[0].initial_cost != solutions[1].initial_cost
    assert_allclose([x.value for x in solutions], [EXPECTED.x] * 2, rtol=1e-8)
    with pytest.raises(qx.ModelError, match=r"shapes \(2,\).*prepared for \(3,\)"):
        problem.solve(np.ones(2))


def test_what_cannot_compile_runs_on_xla_and_says_so():
    def residuals(params):
        return on_the_host(decay(params, xp=jnp))

    with jax.enable_x64(False):
        solution = qx.least_squares(residuals, START)
    assert_allclose(solution.value, EXPECTED.x, rtol=1e-8)
    assert solution.backend == "xla" and "'pure_callback'" in str(solution)
    with pytest.raises(qx.QuincunxError, match="pure_callback"):
        qx.least_squares(residuals, START, backend="native")


def test_a_reverse_rule_is_used():
    @jax.custom_vjp
    def exp(x):
        return jnp.exp(x)

    exp.defvjp(lambda x: (jnp.exp(x), jnp.exp(x)), lambda y, g: (y * g,))
    solution = qx.least_squares(lambda p: p[0] * exp(-p[1] * X) + p[2] - Y, START)
    assert_allclose(solution.value, EXPECTED.x, rtol=1e-8)


def test_the_data_are_taken_at_the_call():
    weights = np.ones(40)
    solution = qx.least_squares(lambda p: decay(p, xp=jnp) * weights, START)
    weights *= 10
    assert_allclose(
        solution.covariance(noise=1), np.linalg.inv(EXPECTED.jac.T @ EXPECTED.jac), 1e-6
    )


def test_progress(capsys):
    solution = qx.least_squares(readings(), START, progress=True)
    assert f"iteration {solution.iterations}, cost {solution.cost:.7g}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("residuals", "options", "message"),
    [
        ([], {}, "no residuals"),
        ([Reading(0.0, 1.0), 3.0], {}, r"residuals\[1\] is 3.0"),
        (Reading, {}, "Give a function"),
        (Reading(X, Y[1:]), {}, "x has 40, y has 39"),
        (Reading(X, np.ma.masked_greater(Y, 2)), {}, "masked"),
        (lambda p: None, {}, "returns None"),
        (lambda p: p * 1j, {}, "real and imaginary"),
        (lambda p: Y, {}, "nothing to solve"),
        (lambda p: np.exp(p), {}, r"test_api.py:\d+.*jax.numpy"),
        (lambda p: math.exp(p[0]), {}, "jax.numpy"),
        (lambda p: p if p[0] > 0 else -p, {}, "jnp.where"),
        (lambda p: p[3], {}, "index 3"),
        (Reading(X, Y), {"loss": "huber"}, "qx.losses.Huber"),
        (Reading(X, Y), {"solver": "svd"}, "solver must be"),
        (Reading(X, Y), {"tolerance": -1}, "tolerance must be"),
        (Reading(X, Y), {"max_iterations": 0}, "max_iterations must be"),
    ],
)
def test_mistakes(residuals, options, message):
    with pytest.raises(qx.QuincunxError, match=message):
        qx.least_squares(residuals, START, **options)


def test_residuals_keep_the_order_of_the_list():
    items = [Reading(0.0, 1.0), lambda p: p[:2], Reading(0.0, 3.0)]
    assert_allclose(qx.jit(lambda p: qx.residuals(items, p))(START), [0, 1, 0.3, -2])


def test_residuals_become_a_likelihood():
    """With flat priors and known noise, a linear model's posterior is the fit's own normal."""

    @qx.record
    class Point:
        x: float
        y: float

        def residual(self, params):
            return params["a"] + params["b"] * self.x - self.y

    def model(points):
        params = {name: qx.sample(name, dist.Normal(0, 1e3)) for name in "ab"}
        qx.sample("y", dist.Normal(qx.residuals(points, params), 0.3), obs=0.0)

    fit = qx.mcmc(model, {"points": list(map(Point, X, Y))}, seed=0)
    slope, covariance = np.polyfit(X, Y, 1, cov="unscaled")
    for estimate, exact in (
        (mean_and_error, slope[0]),
        (sd_and_error, 0.3 * covariance[0, 0] ** 0.5),
    ):
        value, error = estimate(fit["b"])
        assert abs(value - exact) < MOST_ERRORS * error


def test_a_pandas_column_in_a_closure_gets_the_remedy():
    with pytest.raises(qx.ModelError, match=r"Pass the column to np\.asarray"):
        qx.least_squares(lambda slope: slope * X - pd.Series(Y), 1.0)
