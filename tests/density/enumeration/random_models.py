"""Models whose terms read their labels through random rearrangements.

To check more of them than the tests do, give a range of seeds:

    python -m tests.density.enumeration.random_models 100 300
"""

import sys

import jax
import numpy as np

from tests.density.enumeration.brute_force import assert_exact, flat_model, put

SHAPES = [
    {"a": ((2, 3), 2), "b": ((2,), 3)},
    {"a": ((4,), 2), "b": ((4,), 2), "c": ((), 2)},
    {"a": ((9,), 2)},
    {"a": ((5,), 3), "b": ((1,), 2)},
    {"a": ((3, 2), 2), "b": ((2,), 2), "c": ((), 2)},
]


def random_model(seed):
    """The same seed gives the same model under JAX and NumPy."""
    shapes = SHAPES[seed % len(SHAPES)]
    generator = np.random.default_rng(seed)
    plans = [
        [(generator.choice([*shapes]), _random_moves(generator)) for _ in range(count)]
        for count in generator.integers(1, 4, size=generator.integers(1, 4))
    ]
    weights = generator.normal(size=(len(plans), 3, 64))

    def model(qx, dist, xp, theta):
        labels = {
            name: qx.sample(name, dist.Categorical(logits=theta[:states]).expand(shape))
            for name, (shape, states) in shapes.items()
        }
        for index, plan in enumerate(plans):
            views = []
            for name, moves in plan:
                view = labels[name].reshape(-1)
                for move, fractions in moves:
                    view = move(qx, xp, view, fractions)
                views.append(view)
            size = min(max(map(len, views)), *(len(x) for x in views if len(x) > 1), 64)
            mean = sum(theta[x[:size] % 8] * w[:size] for x, w in zip(views, weights[index]))
            qx.sample(f"y{index}", dist.Normal(xp.sin(2 * mean), 0.5), obs=weights[index, 0, :size])

    return model


def _random_moves(generator):
    chosen = generator.integers(len(_MOVES), size=generator.integers(3))
    return [(_MOVES[at], generator.random(32)) for at in chosen]


def _in_pairs(xp, x):
    return xp.concatenate([x, x[: len(x) % 2]]).reshape(-1, 2)


def _shifted(qx, xp, x, r):
    return qx.scan(lambda before, now: (now, before), 0 * x[0], x, reverse=r[0] < 0.5)[1]


def _held(qx, xp, x, r):
    def step(before, row):
        return xp.where(row[1], row[0], before), before

    return qx.scan(step, 1, (x, np.resize(r, len(x)) < 0.6), reverse=r[-1] < 0.5)[1]


def _running_sums(qx, xp, x, r):
    """Down the columns of a matrix."""
    pairs = _in_pairs(xp, x).T
    return qx.scan(lambda total, row: (total + row, total + row), 0 * pairs[0], pairs)[1].reshape(
        -1
    )


_MOVES = [
    lambda qx, xp, x, r: x[::-1],
    lambda qx, xp, x, r: x[len(x) > 1 :],
    lambda qx, xp, x, r: x[::2],
    lambda qx, xp, x, r: xp.roll(x, 1),
    lambda qx, xp, x, r: xp.pad(x, (1, 2)),
    lambda qx, xp, x, r: xp.repeat(x, 2),
    lambda qx, xp, x, r: xp.tile(x, 2),
    lambda qx, xp, x, r: x[(r[:6] * len(x)).astype(int)],
    lambda qx, xp, x, r: xp.where(np.resize(r, len(x)) < 0.5, x, x[::-1]),
    lambda qx, xp, x, r: put(np.ones(len(x) + 2, int), np.argsort(np.resize(r, len(x))), x),
    lambda qx, xp, x, r: _in_pairs(xp, x).T.reshape(-1),
    lambda qx, xp, x, r: _in_pairs(xp, x).sum(1),
    lambda qx, xp, x, r: _in_pairs(xp, x) @ np.array([1, 2]),
    lambda qx, xp, x, r: xp.sort(_in_pairs(xp, x), 1)[:, 0],
    lambda qx, xp, x, r: xp.stack([x, 1 - x % 2], 1).argmax(1),
    lambda qx, xp, x, r: xp.cumsum(x),
    lambda qx, xp, x, r: x[x % len(x)],
    _shifted,
    _held,
    _running_sums,
]


if __name__ == "__main__":
    with jax.enable_x64(True):
        for seed in range(*map(int, sys.argv[1:])):
            flat = flat_model(model := random_model(seed))
            print(seed, *flat.marginal.summed_out, flush=True)
            assert_exact(model, flat)
