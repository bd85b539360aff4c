"""The native back end's own tests of tiny concentrations, with XLA making the draws."""

import jax
import numpy as np
import pytest

from tests.probability import test_draws as usual


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "test",
    [
        usual.test_tiny_beta_draws_go_to_both_ends,
        usual.test_tiny_dirichlet_draws_go_to_the_vertices,
    ],
    ids=["beta", "dirichlet"],
)
def test_tiny_concentrations(test, dtype, device, monkeypatch):
    def on_xla(function, *arguments, dtype):
        with jax.enable_x64(dtype == np.float64):
            arrays = (np.asarray(x, dtype) for x in arguments)
            results = jax.jit(function)(np.array([0, 1], np.uint32), *arrays)
        assert all(x.devices() == {device} and x.dtype == dtype for x in results)
        return jax.device_get(results)

    monkeypatch.setattr(usual, "native", on_xla)
    test(dtype)
