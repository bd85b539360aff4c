"""One case for each combinator. tests/probability/combinators has other bases, and nesting."""

import math

import mpmath as mp
import numpy as np

from quincunx import distributions as dist
from tests.probability.cases.case import Case, Exact, Example, sum_to_zero

INF = math.inf


def normal_mass(low, high, loc, scale):
    a, b = (low - loc) / scale, (max(low, high) - loc) / scale
    return mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)


def normal_log_density(x, loc, scale):
    return mp.log(mp.npdf(x, loc, scale))


def truncated_normal_moments(loc, scale, low, high):
    mass, ends = normal_mass(low, high, loc, scale), [(x - loc) / scale for x in (low, high)]
    (a, at_a), (b, at_b) = ((z, mp.npdf(z)) if mp.isfinite(z) else (0, 0) for z in ends)
    shift = (at_a - at_b) / mass
    return loc + scale * shift, scale**2 * (1 + (a * at_a - b * at_b) / mass - shift**2)


def mixed_moments(weights, moments):
    parts = [(w, *pair) for w, pair in zip(weights, moments) if w]
    mean = sum(w * m for w, m, _ in parts)
    return mean, sum(w * (v + (m - mean) ** 2) for w, m, v in parts)


def normal(loc, scale, low, high):
    return {"loc": loc, "scale": scale, "low": low, "high": high}


TRUNCATED = Case(
    dist.TruncatedNormal,
    Exact(
        log_prob=lambda x, loc, scale, low, high: (
            normal_log_density(x, loc, scale) - mp.log(normal_mass(low, high, loc, scale))
        ),
        cdf=lambda x, loc, scale, low, high: (
            normal_mass(low, x, loc, scale) / normal_mass(low, high, loc, scale)
        ),
        sf=lambda x, loc, scale, low, high: (
            normal_mass(x, high, loc, scale) / normal_mass(low, high, loc, scale)
        ),
        moments=truncated_normal_moments,
        digits=120,
    ),
    [
        Example(normal(0.5, 2.0, -1.0, 3.0), inside=[-1, -1 + 1e-9, 0.2, 3], outside=[-1.1, 4]),
        Example(normal(0.0, 1.0, 0.5, INF), inside=[0.5, 0.6, 40], outside=[0.4]),
        Example(
            normal(0.0, 1.0, -INF, -30.0), inside=[-50, -30.01, -30], kinks=["low"], float32=False
        ),
        Example(normal(1.0, 2.0, -INF, INF), inside=[-60, 0, 3], kinks=["low"]),
        Example(normal(1.35, 0.01, -20.0, -1.0), inside=[-15, -1.0001], float32=False),
        Example(normal(1.0, 0.5, 0.0, 1e-20), [0, 3e-21, 1e-20], levels=[-0.7, -30], float32=False),
    ],
    invalid={"scale": [-1.0], "high": [-1.0, -2.0, math.nan], "low": [INF]},
    build=lambda loc, scale, low, high: dist.TruncatedNormal(loc, scale, low=low, high=high),
    also_covers=[dist.Truncated, dist.TruncatedCauchy, dist.TruncatedDistribution],
)


def censored_log_prob(x, loc, scale, low, high):
    if low < x < high:
        return normal_log_density(x, loc, scale)
    return mp.log(normal_mass(*((-INF, low) if x <= low else (high, INF)), loc, scale))


def censored_moments(loc, scale, low, high):
    ranges = (-mp.inf, low), (low, high), (high, mp.inf)
    parts = (low, 0), truncated_normal_moments(loc, scale, low, high), (high, 0)
    return mixed_moments([normal_mass(*ends, loc, scale) for ends in ranges], parts)


CENSORED = Case(
    dist.Censored,
    Exact(
        log_prob=censored_log_prob,
        cdf=lambda x, loc, scale, low, high: normal_mass(-INF, x, loc, scale),
        sf=lambda x, loc, scale, low, high: normal_mass(x, INF, loc, scale),
        moments=censored_moments,
    ),
    [
        Example(normal(0.5, 2.0, -1.0, 3.0), [-1, 0.2, 3], [-1.1, 4], kinks=["low", "high"]),
        Example(normal(0.0, 1.0, -INF, 40.0), inside=[-50, 0, 40], kinks=["low", "high"]),
        Example(normal(0.0, 1.0, 2.0, INF), inside=[2, 2.5, 40], kinks=["low"]),
    ],
    invalid={"scale": [-1.0], "high": [-1.0, math.nan]},
    build=lambda loc, scale, low, high: dist.Censored(dist.Normal(loc, scale), low, high),
    has_atoms=True,
)


def bin_mass(first, last, loc, scale, inner):
    edges = [-mp.inf, *inner, mp.inf]
    return normal_mass(edges[int(first)], edges[int(last) + 1], loc, scale)


def binned(loc, scale, inner):
    xp = inner.__array_namespace__() if hasattr(inner, "shape") else np
    inner = xp.asarray(inner)
    top = xp.full_like(inner[..., :1], INF)
    return dist.Binned(dist.Normal(loc, scale), xp.concat([-top, inner, top], axis=-1))


BINNED = Case(
    dist.Binned,
    Exact(
        log_prob=lambda k, *parameters: mp.log(bin_mass(k, k, *parameters)),
        cdf=lambda k, *parameters: bin_mass(0, k, *parameters),
        sf=lambda k, *parameters: bin_mass(k + 1, 3, *parameters),
        moments=lambda *parameters: mixed_moments(
            [bin_mass(k, k, *parameters) for k in range(4)], [(k, 0) for k in range(4)]
        ),
    ),
    [
        Example({"loc": 0.3, "scale": 1.5, "inner": [-1.0, 0.5, 2.0]}, range(4), [-1, 0.5, 4]),
        Example({"loc": 0.0, "scale": 1.0, "inner": [-30.0, 20.0, 21.0]}, range(4)),
        Example({"loc": 1.0, "scale": 1e9, "inner": [0.0, 1.0, 3.0]}, range(4)),
    ],
    invalid={"scale": [-1.0], "inner": [[0.0, 2.0, 1.0]]},
    build=binned,
)


def over_components(quantity):
    return lambda x, probs, loc, scale: sum(
        w * quantity(x, m, s) for w, m, s in zip(probs, loc, scale)
    )


def components(probs, loc, scale=(1.0, 1.0, 1.0)):
    return {"probs": probs, "loc": loc, "scale": list(scale)}


MIXTURE = Case(
    dist.Mixture,
    Exact(
        log_prob=lambda *arguments: mp.log(over_components(mp.npdf)(*arguments)),
        cdf=over_components(lambda x, m, s: normal_mass(-INF, x, m, s)),
        sf=over_components(lambda x, m, s: normal_mass(x, INF, m, s)),
        moments=lambda probs, loc, scale: mixed_moments(probs, zip(loc, scale**2)),
    ),
    [
        Example(components([0.25, 0.25, 0.5], [-2.0, 0.5, 3.0], [0.5, 1.0, 2.0]), [-60, 0.3, 90]),
        Example(components([0.0, 0.5, 0.5], [0.0, 1.0, 2.0]), inside=[-5, 0.3, 8]),
    ],
    invalid={"probs": [[0.5, 0.6, -0.1]], "scale": [[1.0, -1.0, 1.0]]},
    build=lambda probs, loc, scale: dist.Mixture(dist.Categorical(probs), dist.Normal(loc, scale)),
    also_covers=[dist.MixtureSameFamily, dist.MixtureGeneral],
    directions={"probs": sum_to_zero},
)


def poisson_mass(k, rate):
    return mp.exp(-rate) * rate**k / mp.factorial(k)


def poisson_sf(k, rate):
    return mp.gammainc(k + 1, 0, rate, regularized=True)


def poisson_cdf(k, rate):
    return sum(poisson_mass(j, rate) for j in range(int(k) + 1))


ZERO_INFLATED = Case(
    dist.ZeroInflatedPoisson,
    Exact(
        log_prob=lambda k, gate, rate: mp.log(gate * (k == 0) + (1 - gate) * poisson_mass(k, rate)),
        cdf=lambda k, gate, rate: gate + (1 - gate) * poisson_cdf(k, rate),
        sf=lambda k, gate, rate: (1 - gate) * poisson_sf(k, rate),
        moments=lambda gate, rate: mixed_moments([gate, 1 - gate], [(0, 0), (rate, rate)]),
    ),
    [
        Example({"gate": 0.3, "rate": 2.5}, inside=[0, 1, 4, 200], outside=[-1, 0.5]),
        Example({"gate": 0.0, "rate": 30.0}, inside=[0, 1, 30]),
        Example({"gate": 1e-200, "rate": 500.0}, inside=[0, 1, 500], float32=False),
    ],
    invalid={"gate": [-0.1, 1.1], "rate": [-1.0]},
    build=dist.ZeroInflatedPoisson,
    also_covers=[dist.ZeroInflatedDistribution, dist.ZeroInflatedNegativeBinomial2],
)


def cleared(logits, rate):
    """What the hurdle multiplies the probabilities of positive counts by."""
    return 1 / (1 + mp.exp(logits)) / -mp.expm1(-rate)


def hurdle_cdf(k, logits, rate):
    positive = sum(poisson_mass(j, rate) for j in range(1, int(k) + 1))
    return 1 / (1 + mp.exp(-logits)) + cleared(logits, rate) * positive


def hurdle_moments(logits, rate):
    mean = cleared(logits, rate) * rate
    return mean, mean * (1 + rate) - mean**2


HURDLE = Case(
    dist.Hurdle,
    Exact(
        log_prob=lambda k, logits, rate: mp.log(
            cleared(logits, rate) * poisson_mass(k, rate) if k else hurdle_cdf(0, logits, rate)
        ),
        cdf=hurdle_cdf,
        sf=lambda k, logits, rate: cleared(logits, rate) * poisson_sf(k, rate),
        moments=hurdle_moments,
    ),
    [
        Example({"logits": -0.5, "rate": 2.5}, inside=[0, 1, 4, 200], outside=[-1, 0.5]),
        Example({"logits": 1.0, "rate": 1e-12}, inside=[0, 1, 3]),
        Example({"logits": -40.0, "rate": 300.0}, inside=[0, 1, 300]),
    ],
    invalid={"logits": [math.nan], "rate": [-1.0]},
    build=lambda logits, rate: dist.Hurdle(dist.Poisson(rate), gate_logits=logits),
)

CASES = [TRUNCATED, CENSORED, BINNED, MIXTURE, ZERO_INFLATED, HURDLE]
