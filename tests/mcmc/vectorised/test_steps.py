"""The loop-free step must be the same sampler as the one with loops."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from quincunx.mcmc import nuts
from quincunx.mcmc.chain import COLUMNS, idle_trajectory
from quincunx.mcmc.integrator import Integrator
from quincunx.mcmc.metrics import Dense, Diagonal
from quincunx.mcmc.vectorised.steps import Orders, advance, new_walker

CHAINS, DRAWS, DEPTH = 48, 4, 5
METRIC = Diagonal(np.array([1.0, 0.7, 0.5]))
STEP_SIZES = np.geomspace(0.03, 2.0, CHAINS)
STREAMS = np.random.default_rng(0).integers(2**64, size=CHAINS, dtype=np.uint64)
ORDERS = Orders(0, DRAWS, DEPTH, np.True_, np.False_, 0.0, 10_000)


@jax.value_and_grad
def walled_funnel(x):
    value = -(x[0] ** 2) / 18 - 0.5 * jnp.sum(x[1:] ** 2) * jnp.exp(-x[0]) - x[0]
    return jnp.where(x[1] < 1.5, value, jnp.nan)


def start():
    position = np.array([-2.0, 0.3, -0.2])
    return position, *map(np.asarray, jax.jit(walled_funnel)(position))


def walkers():
    one = new_walker(start(), DEPTH)
    many = jax.tree.map(lambda x: np.stack([x] * CHAINS), one)
    search = replace(many.search, log_step=np.log(STEP_SIZES))
    return replace(many, search=search, trajectory=replace(many.trajectory, stream=STREAMS))


def test_it_draws_what_the_loops_draw():
    def chain(first, arguments):
        integrator = Integrator(METRIC, jnp.exp(arguments[1]), jnp.asarray(True))

        def draw(last, _):
            after = lax.while_loop(
                lambda now: ~nuts.is_finished(now, DEPTH),
                lambda now: nuts.extend(now, walled_funnel, integrator),
                nuts.restart(last, METRIC, jnp.asarray(3)),
            )
            return after, after

        return lax.scan(draw, replace(first, stream=arguments[0]), length=DRAWS)[1]

    first = idle_trajectory(start(), np.uint64(0), (DEPTH + 1,))
    expected = jax.device_get(lax.map(partial(chain, first), (STREAMS, np.log(STEP_SIZES))))
    assert (expected.gradients > expected.steps).sum() > 10 and expected.rejected.any()
    assert set(expected.depth.ravel()) >= set(range(1, DEPTH + 1))

    burst = jax.jit(partial(advance, density=walled_funnel, room=DRAWS + 1))
    after, rows, steps = jax.device_get(burst(walkers(), METRIC, ORDERS))
    assert (rows.count == DRAWS).all()
    np.testing.assert_allclose(rows.positions[:, :DRAWS], expected.tree_choice.position, atol=1e-7)
    statistics = rows.statistics[:, :DRAWS]
    np.testing.assert_equal(statistics[..., COLUMNS["tree_depth"]], expected.depth)
    np.testing.assert_equal(statistics[..., COLUMNS["reached_max_treedepth"]], ~expected.stopped)
    np.testing.assert_equal(statistics[..., COLUMNS["rejected"]], expected.rejected)
    np.testing.assert_equal(statistics[..., COLUMNS["n_steps"]].sum(axis=1), after.gradients)
    assert 0 <= steps - after.gradients.max() < 4  # No chain has waited for another.


def test_a_step_on_a_gpu_has_no_loop_branch_or_callback():
    burst = jax.jit(partial(advance, density=walled_funnel, room=DRAWS))
    text = jax.export.export(burst, platforms=["cuda"])(walkers(), METRIC, ORDERS).mlir_module()
    assert text.count("stablehlo.while") == 2  # The burst, and its few steps between tests.
    assert "stablehlo.case" not in text and "custom_call" not in text


def test_the_chains_share_one_copy_of_the_metric():
    burst = partial(advance, density=walled_funnel, room=DRAWS)
    text = str(jax.make_jaxpr(burst)(walkers(), Dense(np.eye(3), np.eye(3)), ORDERS))
    assert "f64[3,3]" in text and f"f64[{CHAINS},3,3]" not in text
