"""Random programs and their gradients, on the host and with AVX2 alone."""

import pytest

from tests.compiler.agreement import assert_same
from tests.compiler.random_programs import check, generate

SEEDS = range(24)


@pytest.mark.parametrize("seed", SEEDS)
def test_program_agrees_with_jax(seed):
    check(seed)


def test_a_seed_always_gives_the_same_program():
    first, second = generate(5), generate(5)
    assert first.source == second.source != generate(6).source
    assert_same((first.arguments, first.constants), (second.arguments, second.constants))


def test_the_seeds_reach_every_kind_of_operation():
    sources = "".join(generate(seed).source for seed in SEEDS)
    kinds = "tensordot logsumexp where transpose reshape concatenate .add( dynamic_update cumsum"
    kinds += " sort scan cond while_loop"
    assert [kind for kind in kinds.split() if kind not in sources] == []
