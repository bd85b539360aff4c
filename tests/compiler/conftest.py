import pytest

from tests.compiler.agreement import verifying


@pytest.fixture(autouse=True)
def verified():
    with verifying():
        yield
