"""Each test here runs on a GPU if JAX has one, and on XLA's CPU device by a GPU's code paths."""

from types import SimpleNamespace

import jax
import pytest

from quincunx.api import devices
from quincunx.compiler.native import Executable
from quincunx.results import each_draw


@pytest.fixture(autouse=True, params=["on_cpu", "on_gpu"])
def device(request, monkeypatch):
    try:
        device = jax.devices(request.param.removeprefix("on_"))[0]
    except RuntimeError:
        pytest.skip("JAX has no GPU.")
    if device.platform == "cpu":
        disguised = SimpleNamespace(platform="gpu", device_kind="stand-in")
        for module in (devices, each_draw):
            monkeypatch.setattr(module, "default_device", lambda: disguised)
        monkeypatch.setattr(devices, "_has_plugins", lambda: True)
        monkeypatch.setattr(jax.lax, "platform_dependent", lambda *xs, default, **_: default(*xs))
    for way in ("linked", "call_at", "map"):  # By which a fit or a prediction runs natively.
        monkeypatch.setattr(Executable, way, lambda *_: pytest.fail("Native code was run."))
    with jax.default_device(device):
        yield device
