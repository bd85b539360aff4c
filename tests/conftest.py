import gc
import signal

import jax
import pytest

# Tracing makes millions of objects, and looking through them so often is a tenth of the run.
gc.set_threshold(100_000, 50, 100)
# A shell ignores Ctrl-C in its background jobs, and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--thorough",
        action="store_true",
        help="test every family on XLA and in float32, and more seeds",
    )


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True, scope="session")
def empty_cache_folder(tmp_path_factory):
    """Tests neither read nor fill the user's cache of machine code."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QUINCUNX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
