"""Vectorised NUTS beside BlackJAX's ChEES, in effective draws for each batched gradient.

    python -m benchmarks.trajectories POSTERIORDB [irt_2pl election88 logistic]

ChEES runs twice: on the model as written, and from our warm-up's coordinates, metric and positions,
which is what it would have as a part of Quincunx. Nothing is timed.
"""

import sys
from unittest import mock

import blackjax
import jax
import numpy as np
import optax

import quincunx as qx
from benchmarks import posteriors
from benchmarks.models.quincunx_models import MODELS
from quincunx import distributions as dist
from quincunx.mcmc.vectorised.runs import VectorisedRun
from quincunx.results.diagnostics import diagnostics

CHAINS, DRAWS = 64, 60


def logistic(X, y):
    beta = qx.sample("beta", dist.Normal(0, 1).expand([X.shape[1]]).to_event(1))
    qx.sample("y", dist.Bernoulli(logits=X @ beta), obs=y)


def logistic_data():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(2000, 100)) + 0.3 * generator.normal(size=(2000, 1))
    chances = generator.random(2000)
    return {"X": X, "y": (chances < 1 / (1 + np.exp(-X @ generator.normal(size=100) * 0.1))) * 1}


def report(label, warmup_steps, steps, bulk, tail):
    bulk, tail = (1000 * np.nanmin(ess) / (CHAINS * steps) for ess in (bulk, tail))
    print(f"  {label:24} {warmup_steps:6,} steps of warm-up, bulk {bulk:.1f}, tail {tail:.1f}")


def nuts(density):
    """Return the run, for its coordinates and metric."""
    steps, pace = [0, 0], VectorisedRun._pace

    def counted(run, taken, seconds):
        steps[run.schedule.begun == run.schedule.warmup] += taken
        pace(run, taken, seconds)

    with mock.patch.object(VectorisedRun, "_pace", counted):
        fit = qx.mcmc(density, chains=CHAINS, draws=DRAWS, seed=0)
    run, summary = fit._extender.__self__.run, fit.summary()
    at_pauses = run.other_gradients // CHAINS
    report("NUTS", steps[0] + at_pauses, steps[1], summary["ess_bulk"], summary["ess_tail"])
    return run


def chees(label, value_and_grad, starts, to_model, warmup, rate, **options):
    @jax.custom_jvp
    def log_density(x):
        return value_and_grad(x)[0]

    @log_density.defjvp
    def _(primals, tangents):
        value, gradient = value_and_grad(*primals)
        return value, gradient @ tangents[0]

    adaptation = blackjax.chees_adaptation(
        log_density, CHAINS, adaptation_info_fn=lambda _, x, __: x.num_integration_steps, **options
    )
    optimiser = optax.adam(rate, b1=0, b2=0.95)
    (states, tuned), lengths = adaptation.run(jax.random.key(0), starts, 0.1, optimiser, warmup)
    step = jax.vmap(blackjax.dynamic_hmc(log_density, **tuned).step)

    def draw(states, key):
        states, info = step(jax.random.split(key, CHAINS), states)
        return states, (states.position, info.num_integration_steps.max())

    _, (draws, steps) = jax.lax.scan(draw, states, jax.random.split(jax.random.key(1), DRAWS))
    _, bulk, tail = diagnostics(to_model(np.asarray(draws)).T.copy())
    report(label, int(lengths._wrapped_info[:, 0].sum()), int(steps.sum()), bulk, tail)


def compare(model, data):
    density = qx.log_density(model, data, backend="xla")
    run = nuts(density)
    now, written = run._standing, density.compiled("xla").gradient
    framed, factor = run._density_in(now.frame), now.metric.factor

    def whitened(z):
        value, gradient = framed.pure(framed.data, factor @ z)
        return value, gradient @ factor

    warm = np.linalg.solve(factor, now.walkers.trajectory.tree_choice.position.T).T
    chees(
        "ChEES after our warm-up", whitened, warm, lambda z: run._points(z @ factor.T)[0], 60, 0.1
    )
    cold = np.random.default_rng(0).uniform(-2, 2, warm.shape)
    plain = jax.tree_util.Partial(written.pure, written.data)
    chees("ChEES", plain, cold, lambda x: x, 150, 0.025, mass_matrix_estimation="diagonal")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for name in sys.argv[2:] or ["irt_2pl", "election88", "logistic"]:
        print(f"{name}: least ESS for 1,000 steps of one chain")
        if name == "logistic":
            compare(logistic, logistic_data())
        else:
            compare(MODELS[name], posteriors.load(name, sys.argv[1]))
