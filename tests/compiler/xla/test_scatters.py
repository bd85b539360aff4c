from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import quincunx as qx
from quincunx import distributions as dist
from quincunx.compiler.xla.scatters import without_crowded_scatters
from quincunx.mcmc.vectorised.programs import Programs

GENERATOR = np.random.default_rng(0)
GROUP, OTHER = GENERATOR.integers(8, size=2000), GENERATOR.integers(3, size=2000)
WILD = GENERATOR.integers(-12, 12, size=2000)


def lowered(function, *arguments, platform="cuda"):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def rewritten(function, *arguments):
    closed = without_crowded_scatters(jax.make_jaxpr(function)(*arguments))
    return partial(jax.core.eval_jaxpr, closed.jaxpr, closed.consts)


@pytest.mark.parametrize(
    ("shape", "gather"),
    [
        ((8,), lambda x: x[GROUP]),
        ((8,), lambda x: x[GROUP.reshape(40, 50)]),
        ((8, 2), lambda x: x[GROUP]),
        ((2, 8, 5), lambda x: x[:, GROUP]),
        ((8, 3), lambda x: x[GROUP, OTHER]),
        ((3, 2, 8), lambda x: x[OTHER, :, GROUP]),
        ((8, 2), lambda x: jax.vmap(partial(lax.dynamic_index_in_dim, x))(WILD)),
        ((8,), lambda x: x.at[WILD].get(mode="clip")),
        ((8,), lambda x: x.at[WILD].get(mode="fill")),
    ],
)
def test_masked_sums_are_what_the_scatter_gives(shape, gather, monkeypatch):
    rows = GENERATOR.normal(size=jax.eval_shape(gather, np.zeros(shape)).shape)
    rows.flat[3], rows.flat[-1] = np.nan, np.inf  # Each may spoil only its own group.

    def transposed(rows):
        return jax.vjp(gather, np.zeros(shape))[1](rows)[0]

    assert "scatter" in lowered(transposed, rows)
    assert "scatter" not in lowered(rewritten(transposed, rows), rows)
    expected = jax.jit(transposed)(rows)
    monkeypatch.setattr(lax, "platform_dependent", lambda *xs, default, **_: default(*xs))
    (found,) = jax.jit(rewritten(transposed, rows))(rows)
    np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize(
    ("shape", "gather"),
    [
        ((500,), lambda x: x[GROUP]),
        ((8,), lambda x: x[GROUP[:20]]),
        ((2000, 8), lambda x: jnp.take_along_axis(x, GROUP[:, None], 1)),
        ((9,), lambda x: jax.vmap(lambda at: lax.dynamic_slice(x, [at], [2]))(GROUP)),
    ],
)
def test_other_scatters_are_left_alone(shape, gather):
    closed = jax.make_jaxpr(jax.grad(lambda x: gather(x).sum()))(np.zeros(shape))
    assert "scatter-add" in str(closed) and without_crowded_scatters(closed) is closed


def test_scatters_inside_loops_are_found():
    @jax.grad
    def gradient(x):
        return lax.scan(lambda sum, t: (sum + jnp.sin(t * x[GROUP]).sum(), None), 0.0, x)[0]

    x = np.zeros(8)
    assert "scatter" in lowered(gradient, x)
    assert "scatter" not in lowered(rewritten(gradient, x), x)


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_a_model_of_few_groups_scatters_only_on_a_cpu(precision):
    group, x = GENERATOR.integers(8, size=100_000), GENERATOR.normal(size=100_000)

    def model():
        with qx.plate("group", 8):
            effect = qx.sample("effect", dist.Normal(0.0, qx.sample("scale", dist.HalfNormal())))
        qx.sample("y", dist.Logistic(effect[group], 1.0), obs=x)

    density = qx.log_density(model, backend="xla")
    compiled, points = density.compiled("xla"), np.zeros((4, density.dim))
    for gradient in (compiled.gradient, compiled.centring.as_written.value_and_grad):
        of_chains = Programs(gradient, 4, density.dim, precision).gradients
        for program, at in ((gradient.pure, points[0]), (of_chains, points)):
            on_cpu = lowered(program, gradient.data, at, platform="cpu")
            on_gpu = lowered(program, gradient.data, at)
            assert "scatter" in on_cpu and "8x100000xi1" not in on_cpu
            assert "scatter" not in on_gpu and "8x100000xi1" in on_gpu
