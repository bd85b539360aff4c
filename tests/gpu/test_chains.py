import numpy as np
import pytest
from scipy import special, stats

import quincunx as qx
from quincunx import distributions as dist
from quincunx.api import devices
from quincunx.mcmc.vectorised.programs import Programs
from quincunx.mcmc.vectorised.runs import VectorisedRun
from tests import monte_carlo
from tests.api.breaks import assert_identical, count
from tests.api.test_vectorised import assert_mean, awkward


@pytest.mark.parametrize(("precision", "error"), [("float64", 1e-8), ("float32", 0.03)])
def test_the_gradient_of_a_few_groups_over_many_rows(precision, error, device):
    generator = np.random.default_rng(0)
    group, y = generator.integers(8, size=100_000), generator.integers(2, size=100_000)
    X, points = generator.normal(size=(100_000, 16)), 0.2 * generator.normal(size=(16, 24))

    def model():
        effect = qx.sample("effect", dist.Normal().expand([8]).to_event(1))
        beta = qx.sample("beta", dist.Normal().expand([16]).to_event(1))
        qx.sample("y", dist.Bernoulli(logits=effect[group] + X @ beta), obs=y)

    gradient = qx.log_density(model, backend="xla").compiled("xla").gradient
    program = Programs(gradient, 16, 24, precision).gradients.lower(gradient.data, points).compile()
    _, found = program(gradient.data, points)
    design = np.hstack([np.eye(8)[group], X])
    expected = (y - special.expit(points @ design.T)) @ design - points
    assert found.devices() == {device} and " scatter(" not in program.as_text()
    np.testing.assert_allclose(found, expected, 0, error)


def test_many_chains_take_the_gpu_and_can_be_watched_stopped_and_resumed(
    tmp_path, monkeypatch, capsys
):
    density, options = qx.log_density(awkward), {"chains": 256, "draws": 20, "seed": 1}
    with pytest.warns(qx.ConvergenceWarning, match="site 'unseen'.*scale must be positive"):
        fit = qx.mcmc(density, progress=True, **options)
    assert (fit.backend, fit.device) == ("xla", devices.default_device().device_kind)
    assert "%|" in capsys.readouterr().err
    logs = np.linspace(0.0, 0.2, 2001)
    weights = stats.poisson.pmf(20, np.exp(30 * logs)) * stats.norm.pdf(logs)
    assert_mean(fit["log_rate"], np.average(logs, weights=weights))

    def interrupt(run, *_):
        run._budget = 8
        if run.draws_finished:
            raise KeyboardInterrupt

    options["checkpoint"] = tmp_path / "run.nc"
    with monkeypatch.context() as patch:
        patch.setattr(VectorisedRun, "_pace", interrupt)
        stopped = qx.mcmc(density, **options)
    assert stopped.interrupted and 0 < stopped.size[1] < 20
    assert_identical(qx.mcmc(density, **options), fit)


def test_a_few_chains_with_checks_seldom_consult_the_host(device, monkeypatch):
    bursts, advance = [], Programs.advance

    def noting(programs, *arguments):
        bursts.append((programs, arguments, results := advance(programs, *arguments)))
        return results

    def model():
        qx.sample("y", dist.Normal(0.0, qx.sample("scale", dist.Normal(8.0, 1.0))), obs=3.0)

    monkeypatch.setattr(Programs, "advance", noting)
    monkeypatch.setattr(VectorisedRun, "_pace", lambda run, *_: setattr(run, "_budget", 10**4))
    fit = qx.mcmc(model, seed=0, backend="xla")
    scales = np.linspace(1.0, 15.0, 1001)
    weights = stats.norm.pdf(scales, 8.0) * stats.norm.pdf(3.0, 0.0, scales)
    monte_carlo.assert_mean(fit["scale"], np.average(scales, weights=weights))

    programs, (density, *rest), (walkers, _, _) = bursts[-1]
    assert len(bursts) < 30 and sum(steps for _, _, (_, _, steps) in bursts) > 2000
    assert walkers.iterations.devices() == {device}
    assert "callback" not in programs._burst.lower(density.data, *rest).as_text()


def test_gibbs_steps():
    fit = qx.mcmc(count, chains=2, draws=1500, seed=0, backend="xla")
    counts = np.arange(60)
    weights = stats.nbinom.pmf(counts, 5, 0.5) * stats.norm.pdf(4.0, counts, 2.0)
    monte_carlo.assert_mean(fit["n"], np.average(counts, weights=weights))
