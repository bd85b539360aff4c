"""JAX's `odeint` and Diffrax, in `qx.jit` and in models."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from scipy.integrate import solve_ivp
from scipy.stats import norm

import quincunx as qx
from quincunx import distributions as dist
from tests.monte_carlo import assert_moments

TIMES = np.arange(5.0)
TOLERANCE = 1e-10


def by_odeint(field, start, parameters, **options):
    return odeint(field, start, TIMES, parameters, rtol=TOLERANCE, atol=TOLERANCE, **options)


def by_diffrax(field, start, parameters, solver="Tsit5", adjoint="RecursiveCheckpointAdjoint"):
    diffrax = pytest.importorskip("diffrax")
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, state, parameters: field(state, t, parameters)),
        getattr(diffrax, solver)(),
        t0=TIMES[0],
        t1=TIMES[-1],
        dt0=None,
        y0=start,
        args=parameters,
        saveat=diffrax.SaveAt(ts=TIMES),
        stepsize_controller=diffrax.PIDController(TOLERANCE, TOLERANCE),
        adjoint=getattr(diffrax, adjoint)(),
    ).ys


def forced_pendulum(state, t, parameters, xp=jnp):
    angle, speed = state
    damping, force = parameters
    return xp.stack([speed, force * xp.cos(t) - damping * speed - xp.sin(angle)])


@pytest.mark.parametrize(
    ("solve", "message"),
    [(by_odeint, "odeint gave up"), (by_diffrax, "maximum number of solver steps")],
    ids=["odeint", "diffrax"],
)
def test_jit_matches_scipy_and_raises_if_the_solver_fails(solve, message):
    def loss(x):
        return (solve(forced_pendulum, x[:2], x[2:]) ** 2).sum()

    def exact(x):
        def field(t, state):
            return forced_pendulum(state, t, x[2:], np)

        path = solve_ivp(field, TIMES[[0, -1]], x[:2], "DOP853", TIMES, rtol=1e-13, atol=1e-13)
        return (path.y**2).sum()

    x = np.array([1.0, -0.5, 0.3, 0.8])
    slopes = [exact(x + 1e-30j * direction).imag / 1e-30 for direction in np.eye(4)]
    with jax.enable_x64(True):
        compiled = qx.jit(jax.value_and_grad(loss), backend="native")
        with pytest.raises(qx.ValidationError, match=message):
            compiled(x * [1, 1, 1e12, 1])  # Too stiff to finish in a day.
        value, gradient = compiled(x)
    assert value == pytest.approx(exact(x), rel=1e-8)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-7)


OBSERVED = np.array([1.1, 0.8, 0.5, 0.5, 0.35])


def growth(solve):
    """The solution is 1 / (1 - rate t), which a rate over 1/4 takes to infinity."""
    rate = qx.sample("rate", dist.Normal(0.0, 1.0))
    size = solve(lambda size, t, rate: rate * size**2, 1.0, rate)
    qx.sample("y", dist.Normal(size, 0.1), obs=OBSERVED)


def exact_log_density(rate):
    size = 1 / (1 - np.multiply.outer(rate, TIMES))
    return norm.logpdf(rate) + norm.logpdf(OBSERVED, size, 0.1).sum(axis=-1)


SOLVERS = {
    "odeint": by_odeint,
    "diffrax": partial(by_diffrax, solver="Dopri5"),
    "forward": partial(by_diffrax, adjoint="ForwardMode"),
}


@cache
def density(solver, backend):
    return qx.log_density(growth, {"solve": SOLVERS[solver]}, backend=backend)


@pytest.mark.xdist_group("odes")
@pytest.mark.parametrize(
    ("solver", "backend"), [*((name, "native") for name in SOLVERS), ("odeint", "xla")]
)
def test_a_model_has_its_density_or_nan(solver, backend):
    value, gradient = density(solver, backend).value_and_grad([-0.4])
    below, at, above = exact_log_density(-0.4 + np.array([-1e-6, 0, 1e-6]))
    assert value == pytest.approx(at, rel=1e-7)
    assert gradient == pytest.approx([(above - below) / 2e-6], rel=1e-6)
    for rate in (0.3, 1e200, np.nan):
        assert np.isnan(density(solver, backend).value_and_grad([rate])[0])


@pytest.mark.xdist_group("odes")
@pytest.mark.parametrize("solver", ["odeint", "diffrax"])
def test_a_fit_survives_the_solvers_failures(solver):
    fit = qx.mcmc(density(solver, "native"), seed=0)
    grid = np.linspace(-3, 0.2, 10_001)
    weights = np.exp(exact_log_density(grid))
    mean = np.average(grid, weights=weights)
    assert_moments(fit["rate"], mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5)


def test_odeint_out_of_steps_spoils_only_its_own_member_of_a_batch():
    def model():
        rates = qx.sample("rates", dist.Normal(0.0, 1.0).expand([2]))
        solve = partial(by_odeint, lambda x, t, rate: -rate * x, 1.0, mxstep=100)
        qx.deterministic("paths", jax.vmap(solve)(rates))

    slow, stiff = qx.log_density(model, backend="native").constrain([0.5, 1e4])["paths"]
    np.testing.assert_allclose(slow, np.exp(-0.5 * TIMES), rtol=1e-7)
    assert np.isnan(stiff[1:]).all()  # JAX alone gives finite nonsense.


def test_a_solver_that_always_fails_is_blamed():
    with pytest.raises(qx.ModelError, match="odeint gave up"):
        qx.mcmc(growth, {"solve": partial(by_odeint, mxstep=1)}, seed=0)


def test_forward_mode_is_refused_for_many_parameters():
    def model():
        x = qx.sample("x", dist.Normal(0.0, 1.0).expand([1000]))
        qx.factor("halved", jax.lax.while_loop(lambda s: s > 1, lambda s: s / 2, x.sum()))

    with pytest.raises(qx.ModelError, match=r"forward mode.*1,000"):
        qx.log_density(model)
