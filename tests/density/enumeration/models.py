"""Models in the form that `brute_force` takes. Each has several features, as compiling is slow."""

import numpy as np

from tests.density.enumeration.brute_force import put

Y = np.random.default_rng(1).normal(size=64)


def plate_of_one(qx, dist, xp, theta):
    with qx.plate("row", 1):
        z = qx.sample("z", dist.Bernoulli(logits=theta[0]))
        qx.sample("y", dist.Normal(xp.where(z, theta[1], theta[2]), 1.0), obs=Y[:1])


def change_point(qx, dist, xp, theta):
    year = qx.sample("year", dist.DiscreteUniform(1900, 1999))
    rate = xp.exp(xp.where(np.arange(1900, 2000) < year, theta[0], theta[1]))
    qx.sample("y", dist.Poisson(rate), obs=np.arange(100) % 4)


def nested(qx, dist, xp, theta):
    """One label above those of groups, above those of subjects, who are measured in long format."""
    group, subject = np.array([1, 0, 1]), np.array([2, 0, 1, 1, 0, 2, 2])
    top = qx.sample("top", dist.Bernoulli(0.4))
    with qx.plate("group", 2):
        middle = qx.sample("middle", dist.Bernoulli(logits=theta[top]))
    with qx.plate("subject", 3):
        z = qx.sample("z", dist.Categorical(logits=theta[:6].reshape(2, 3)[middle[group]]))
    mean = Y[10:24].reshape(7, 2) @ theta[6:] + theta[z[subject]] * top
    qx.sample("y", dist.Normal(mean, 1.5).to_event(1), obs=Y[:7])


def impossible_states(qx, dist, xp, theta):
    """Bounds that differ by row, a rate of zero, and a state of no probability with a NaN scale."""
    with qx.plate("row", 2):
        count = qx.sample("count", dist.Binomial(np.array([1, 3]), logits=theta[0]))
        kind = qx.sample("kind", dist.Categorical(np.array([0.3, 0.0, 0.7])))
        qx.sample("k", dist.Poisson(count * xp.exp(theta[1])), obs=np.array([0, 2]))
        scale = xp.sqrt(xp.exp(theta[2]) * (kind - 0.5) * (kind - 1.5))
        qx.sample("y", dist.Normal(count * theta[kind], scale), obs=Y[:2])


def features(qx, dist, xp, theta):
    """Several labels of one site to a row, and others that fill gaps in the data."""
    z = qx.sample("z", dist.Bernoulli(logits=theta[:3]).expand((2, 3)).to_event(1))
    qx.sample("y", dist.Normal(z @ theta[3:6], 1.0), obs=Y[:2])
    missing = qx.sample("missing", dist.Bernoulli(0.3).expand((2,)))
    x = put(np.ones(5, int), np.array([3, 1]), missing)
    qx.factor("fit", -xp.exp(theta[6]) * xp.sum((Y[:5] - theta[7] * x) ** 2))


def hidden_markov(qx, dist, xp, theta):
    def step(previous, y):
        z = qx.sample("z", dist.Categorical(logits=theta[:4].reshape(2, 2)[previous]))
        qx.sample("y", dist.Normal(theta[4 + z], xp.exp(theta[6 + z])), obs=y)
        return z, None

    qx.scan(step, 0, Y[:10])


def left_to_right(qx, dist, xp, theta):
    """The early states fall thousands of nats behind, and then win."""
    stay = 1 / (1 + xp.exp(theta[0]))
    moves = xp.array([[stay, 1 - stay, 0], [0, stay, 1 - stay], [0, 0, 1]])

    def step(previous, _):
        z = qx.sample("z", dist.Categorical(moves[previous]))
        return z, z

    _, states = qx.scan(step, 0, np.arange(6))
    y = np.array([1.0, 1.0, 0.0, 0.0, 0.0, 0.5])
    qx.sample("y", dist.Normal(states + 1e-4 * theta[1 + states], 0.01), obs=y)


def ragged_sequences(qx, dist, xp, theta):
    """Backwards, with a label for each sequence, inputs, an autoregression and a held state."""
    is_seen = np.array([[1, 0], [1, 1], [0, 1]], bool)
    with qx.plate("sequence", 2):
        kind = qx.sample("kind", dist.Bernoulli(0.3))
        first = qx.sample("first", dist.Bernoulli(logits=theta[0] * kind))

        def step(carry, row):
            (previous, before), (y, x, seen) = carry, row
            z = qx.sample("z", dist.Bernoulli(logits=theta[1 + previous] * x).mask(seen))
            qx.sample("y", dist.Normal(theta[3 + z] * before + kind, 1.0).mask(seen), obs=y)
            return (xp.where(seen, z, previous), xp.where(seen, y, before)), None

        rows = np.where(is_seen, Y[:6].reshape(3, 2), np.nan), Y[6:9], is_seen
        qx.scan(step, (first, np.ones(2)), rows, reverse=True)


def factorial(qx, dist, xp, theta):
    """Two chains, of which one is of second order, and a branch."""

    def step(carry, y):
        older, old, other = carry
        a = qx.sample("a", dist.Bernoulli(logits=theta[:4].reshape(2, 2)[older, old]))
        b = qx.sample("b", dist.Bernoulli(logits=theta[4 + other]))
        qx.cond(
            a == b,
            lambda: qx.sample("same", dist.Normal(theta[6] * a, 1.0), obs=y),
            lambda: qx.sample("different", dist.Normal(theta[7], 2.0), obs=y),
        )
        return (old, a, b), None

    qx.scan(step, (0, 1, 0), Y[:4])


def subjects_with_memory(qx, dist, xp, theta):
    """A recursion that depends on each subject's label, and on a count that is not summed out."""
    count = qx.sample("count", dist.Poisson(2.0))
    with qx.plate("subject", 9):
        z = qx.sample("z", dist.Bernoulli(0.4))

        def step(level, y):
            qx.sample("y", dist.Normal(level + count, 1.0), obs=y)
            return level + theta[z] * (y - level), None

        qx.scan(step, np.zeros(9), Y[:27].reshape(3, 9))
