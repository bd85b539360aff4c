import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.optimize.target import Target
from tests.monte_carlo import assert_moments

MEAN, COVARIANCE = np.array([5.0, -3.0]), np.array([[4.0, 1.98], [1.98, 1.0]])


def correlated():
    qx.deterministic("sum", qx.sample("x", dist.MultivariateNormal(MEAN, COVARIANCE)).sum())


@pytest.fixture(scope="module")
def density():
    return qx.log_density(correlated)


def advi(*arguments, **options):
    return qx.approximate(*arguments, method="advi", **{"seed": 0} | options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["native", "xla"])
def test_full_rank_draws_from_a_normal_posterior_without_a_warning(density, backend):
    fit = advi(density, full_rank=True, backend=backend)
    assert (fit.method, fit.backend, fit["x"].shape) == ("advi", backend, (1, 1000, 2))
    assert_moments(fit["sum"], MEAN.sum(), np.sqrt(COVARIANCE.sum()))
    np.testing.assert_allclose(fit.stats["log_q"], fit.stats["lp"], atol=0.02)


def test_diagonal_draws_are_too_narrow_and_pareto_k_says_so(density):
    with pytest.warns(qx.ConvergenceWarning, match="Pareto k"):
        fit = advi(density, draws=10_000)
    assert_moments(fit["x"], MEAN, np.linalg.inv(COVARIANCE).diagonal() ** -0.5)


def test_a_seed_fixes_the_draws_with_or_without_a_progress_bar(density, capsys):
    first = advi(density, full_rank=True, progress=True)["x"]
    assert "Approximating" in capsys.readouterr().err
    np.testing.assert_array_equal(advi(density, full_rank=True)["x"], first)
    assert not np.array_equal(advi(density, full_rank=True, seed=1)["x"], first)


def test_ctrl_c_keeps_the_approximation_so_far(density, monkeypatch):
    evaluate = Target.evaluate

    def interrupted(self, points):
        if len(points) > 100:
            raise KeyboardInterrupt
        return evaluate(self, points)

    monkeypatch.setattr(Target, "evaluate", interrupted)
    with pytest.warns(qx.ConvergenceWarning, match="nterrupted"):
        fit = advi(density, full_rank=True)
    assert fit.interrupted
    assert_moments(fit["x"], MEAN, np.sqrt(COVARIANCE.diagonal()))


def test_says_when_it_ran_out_of_gradients_on_the_way(density):
    with pytest.warns(qx.ConvergenceWarning, match="did not converge.*still rising"):
        fit = advi(density, max_gradients=30)
    assert any("max_gradients" in problem for problem in fit.problems())


def test_names_the_parameter_that_is_least_certain():
    def model():
        qx.sample("easy", dist.Normal())
        qx.sample("hard", dist.Gamma(0.3, 1.0))

    with pytest.warns(qx.ConvergenceWarning, match="did not converge.*of hard is uncertain"):
        advi(model, tolerance=1e-4, max_gradients=30_000)


@pytest.mark.parametrize("full_rank", [False, True])
@pytest.mark.parametrize("slope", [0.0, 1.0])
def test_an_improper_posterior_is_refused(slope, full_rank):
    def model():
        qx.sample("fine", dist.Normal())
        qx.factor("f", slope * qx.sample("x", dist.ImproperUniform(dist.constraints.real, (), ())))

    with pytest.raises(qx.ModelError, match=r"of x .*improper"):
        advi(model, full_rank=full_rank)


def test_says_when_many_draws_had_no_density():
    def model():
        qx.factor("wall", jnp.where(qx.sample("x", dist.Normal()) < 1.7, 0.0, -jnp.inf))

    with pytest.warns(qx.ConvergenceWarning, match=r"not finite at \d+% of"):
        assert np.isfinite(advi(model)["x"]).all()


@pytest.mark.parametrize(
    "option", [{"full_rank": "yes"}, {"tolerance": 0}, {"tolerance": "1"}, {"max_gradients": 0.5}]
)
def test_bad_options_are_named(density, option):
    with pytest.raises(qx.QuincunxError, match=f"{next(iter(option))} must be"):
        advi(density, **option)


def test_full_rank_has_a_size_limit():
    with pytest.raises(qx.QuincunxError, match=r"limited to 1,000 dimensions.* has 1,001"):
        advi(lambda: qx.sample("x", dist.Normal(np.zeros(1001), 1.0)), full_rank=True)
