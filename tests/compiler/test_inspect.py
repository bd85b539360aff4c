"""The printers, and that the verifiers, which check every other test's programs, can fail."""

import numpy as np
import pytest

from quincunx.compiler.graph import inspect as graph
from quincunx.compiler.graph.nodes import ARGUMENTS, Along, Op, node
from quincunx.compiler.graph.operations import apply, reduce
from quincunx.compiler.graph.views import parameter
from quincunx.compiler.loops import inspect as loops
from quincunx.compiler.loops.ir import INDEX, Builder

FLOAT = np.dtype(float)
VECTOR = parameter(ARGUMENTS, 0, FLOAT, (3,))


def test_graph_prints_a_shared_node_once():
    exponential = apply("exp", VECTOR)
    total = reduce("add", apply("mul", exponential, apply("exp", VECTOR)), [0])
    assert graph.show([total]).splitlines()[1:] == [
        "%1: float64[3] = map %0 exp",
        "%2: float64[3] = map %1 %1 mul",
        "%3: float64[] = reduce %2 ('add', (0,))",
        "return at level 1: %3",
    ]


@pytest.mark.parametrize(
    "malformed",
    [
        node(Op.MAP, [VECTOR], FLOAT, (4,), "exp"),
        node(Op.VIEW, [VECTOR], FLOAT, (3,), (Along(0, start=1),)),
        parameter(ARGUMENTS + 1, 0, FLOAT, ()),
    ],
    ids=["shape", "bounds", "scope"],
)
def test_graph_verifier_rejects(malformed):
    with pytest.raises(AssertionError, match="Malformed node"):
        graph.verify([malformed])


def test_loop_ir_prints_an_invariant_outside_its_loop():
    builder = Builder()
    x = builder.load(builder.arguments, FLOAT)
    with builder.count(5) as index:
        builder.store(builder.offset(builder.environment, index, FLOAT), x * x)
    lines = loops.show(builder).splitlines()
    assert "%2: float64 = mul(%0, %0)" in lines
    assert "  store(%5, %2)" in lines


def test_loop_verifier_rejects_a_value_from_a_closed_branch():
    builder, loaded = Builder(), []
    is_set = builder.load(builder.arguments, INDEX) > 0
    builder.branch(is_set, lambda: loaded.append(builder.load(builder.arguments, FLOAT)))
    builder.store(builder.environment, loaded[0])
    with pytest.raises(AssertionError, match="out of scope"):
        loops.verify(builder)
