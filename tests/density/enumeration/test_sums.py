"""Densities, gradients and draws against a sum over every assignment."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import quincunx as qx
from tests.density.enumeration import models
from tests.density.enumeration.brute_force import assert_exact, flat_model, point_of, quickly
from tests.density.enumeration.random_models import random_model

DRAWS = 10_000


def natively(function, *args):
    return qx.jit(function, backend="native")(*args)


def assert_draws_follow(exact, flat, run):
    """By a chi-square test of whole assignments, from consecutive seeds."""

    def draws(x):
        def one(seed):
            pieces = flat.marginal.complete(flat.split(x), seed)
            return jnp.concatenate([pieces[name].ravel() for name in flat.marginal.summed_out])

        return jax.lax.map(one, jnp.arange(DRAWS, dtype=np.uint64))

    position = {tuple(row): at for at, row in enumerate(exact.assignments.tolist())}
    drawn = np.array([position[tuple(row)] for row in run(draws, point_of(flat)).tolist()])
    counts, expected = np.bincount(drawn, minlength=len(position)), DRAWS * exact.probabilities
    assert not counts[expected == 0].any()
    rare = expected < 10
    pooled = [np.append(x[~rare], x[rare].sum()) for x in (counts, expected)]
    assert stats.chisquare(*(x[pooled[1] > 0] for x in pooled)).pvalue > 1e-4
    repeats, chance = int(np.sum(drawn[::2] == drawn[1::2])), np.sum(exact.probabilities**2)
    assert stats.binomtest(repeats, DRAWS // 2, chance).pvalue > 1e-4


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (models.plate_of_one, ["z"]),
        (models.change_point, ["year"]),
        (models.hidden_markov, ["z"]),
        (models.factorial, ["a", "b"]),
        (models.subjects_with_memory, ["z"]),
    ],
)
def test_density_is_exact(model, names):
    flat = flat_model(model)
    assert list(flat.marginal.summed_out) == names
    assert_exact(model, flat, natively)


@pytest.mark.parametrize(
    ("model", "run"),
    [
        (models.nested, natively),
        (models.impossible_states, natively),
        (models.left_to_right, quickly),
        (models.ragged_sequences, quickly),
        (models.features, natively),
    ],
)
def test_density_and_draws_are_exact(model, run):
    flat = flat_model(model)
    assert not any(piece.is_discrete for piece in flat.pieces)
    assert_draws_follow(assert_exact(model, flat, run), flat, run)


@pytest.mark.parametrize("seed", [3, 4, 18])
def test_random_structures_are_exact(seed):
    flat = flat_model(model := random_model(seed))
    assert flat.marginal.summed_out
    assert_exact(model, flat)
