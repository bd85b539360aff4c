import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array
from numpy.testing import assert_allclose
from scipy import optimize

import quincunx as qx
from tests.least_squares.cases import Y, by_scipy, decay, readings

SPOILT = Y + 2 * (np.arange(40) % 9 == 4)
NEAR = np.array([2.4, 1.2, 0.5])


def tukey(z):
    inside = np.maximum(1 - z, 0)
    return np.array([(1 - inside**3) / 3, inside**2, -2 * inside])


@pytest.mark.parametrize(
    ("loss", "theirs"),
    [("Huber", "huber"), ("SoftL1", "soft_l1"), ("Cauchy", "cauchy"), ("Tukey", tukey)],
)
def test_against_scipy(loss, theirs):
    expected = by_scipy(lambda p: decay(p, SPOILT), NEAR, loss=theirs, f_scale=0.3)
    as_function = [lambda p: decay(p, SPOILT, jnp)] if loss == "Huber" else []
    for residuals in (readings(SPOILT), *as_function):
        solution = qx.least_squares(residuals, NEAR, loss=getattr(qx.losses, loss)(0.3))
        assert solution.converged and solution.cost == pytest.approx(expected.cost, rel=1e-10)
        assert_allclose(solution.value, expected.x, rtol=1e-6)


def test_a_loss_takes_a_whole_record_and_may_differ_between_them():
    @qx.record
    class Fix:
        at: Array
        loss: qx.losses.Loss | None = None

        def residual(self, params):
            return params - self.at

    @qx.record
    class Guess(Fix):
        pass

    places = np.random.default_rng(0).normal(0, 2, (6, 2))
    items = [*map(Fix, places[:2]), *map(Guess, places[2:4])]
    items += [Guess(places[4], qx.losses.Cauchy(1.0)), Guess(places[5], qx.losses.Cauchy(3.0))]

    def cost(x):
        s = ((x - places) ** 2).sum(axis=1)
        soft = 2 * (np.sqrt(1 + s[2:4]) - 1)
        return (s[:2].sum() + soft.sum() + np.log1p(s[4]) + 9 * np.log1p(s[5] / 9)) / 2

    solution = qx.least_squares(items, np.zeros(2), loss={Guess: qx.losses.SoftL1()})
    assert solution.cost == pytest.approx(optimize.minimize(cost, np.zeros(2)).fun, rel=1e-9)


def test_the_scale_must_be_positive():
    with pytest.raises(qx.ValidationError, match="Huber's scale must be positive"):
        qx.losses.Huber(0)
