"""Compares an imported model with NumPyro's own evaluation of it."""

import jax
import numpy as np
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density

import quincunx as qx


def assert_matches_numpyro(model, *args):
    """In log density, gradient and deterministic sites, at a random point. Returns the density."""
    density = qx.from_numpyro(model, args, backend="native")
    flat, x = density.flat, np.random.default_rng(0).uniform(-0.7, 0.7, density.dim)

    def by_numpyro(x):
        """The libraries' bijections differ, so the Jacobian is ours."""
        sites = flat.constrain(x)
        value, trace = log_density(model, args, {}, {n: sites[n] for n in flat.latent_names})
        terms = flat.terms.replay(flat.split(x), flat.terms.results.terms).values()
        jacobian = sum(part.sum() for _, *parts in terms for part in parts)
        return value + jacobian, {name: trace[name]["value"] for name in sites}

    unoptimised = {"xla_backend_optimization_level": 0}
    both = jax.jit(jax.value_and_grad(by_numpyro, has_aux=True), compiler_options=unoptimised)
    (value, sites), gradient = both(x)
    assert np.isfinite(value) and np.isfinite(gradient).all()
    assert_allclose(np.hstack(density.value_and_grad(x)), [value, *gradient], 1e-8, 1e-10)
    for name, ours in density.constrain(x).items():
        assert_allclose(ours, sites[name], 1e-10, 1e-12, err_msg=name)
    return density
