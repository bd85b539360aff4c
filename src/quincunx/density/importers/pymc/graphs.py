"""Preparing PyTensor's graphs for evaluation. The user's own graph is never changed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import jax
import pytensor
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort

Expression: TypeAlias = Any  # A PyTensor variable.
_Tree = TypeVar("_Tree")
_Entry = TypeVar("_Entry")

# PyMC's densities rely on these: `logsumexp(x)`, say, may be built as `log(sum(exp(x)))`.
_REWRITES = (
    "lower_xtensor",
    "ShapeOpt",
    "canonicalize",
    "stabilize",
    "slogdet_specialization",
    "jax_boolean_indexing_set_or_inc",
    "jax_boolean_indexing_sum",
)


@contextmanager
def without_compilers() -> Iterator[None]:
    """PyTensor would otherwise call a C compiler or Numba, even to fold constants."""
    with pytensor.config.change_flags(cxx="", linker="py"):
        yield


def library_name(kind: type) -> str:
    """A class's name, or "" if it is the user's. Names outlast PyTensor's modules."""
    return kind.__name__ if kind.__module__.startswith(("pytensor.", "pymc.")) else ""


def entry_for(op: Any, table: Mapping[str, _Entry]) -> _Entry | None:
    """Look an Op up by the name of its class, or else of a base."""
    names = map(library_name, type(op).__mro__)
    return next((table[name] for name in names if name in table), None)


def is_from(x: Expression, *names: str) -> bool:
    """Whether an Op of one of these classes, or such a scalar one, computes `x`."""
    op = x.owner and getattr(x.owner.op, "scalar_op", x.owner.op)
    return entry_for(op, dict.fromkeys(names, True)) is not None


def expressions_in(tree: Any) -> list[Expression]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Variable)]


def inputs_of(tree: Any) -> list[Expression]:
    """The placeholders and shared variables behind a pytree's expressions."""
    behind = ancestors(expressions_in(tree))
    return [x for x in behind if x.owner is None and not isinstance(x, Constant)]


def stabilised(tree: _Tree) -> _Tree:
    """A pytree with each expression rewritten, all together, as functions of the same inputs."""
    graph = FunctionGraph(outputs=expressions_in(tree), clone=True, copy_inputs=False)
    with without_compilers():
        # Asking for a rewrite that is not yet imported would stop it from being registered.
        rewrite_graph(graph, include=[name for name in _REWRITES if name in optdb])
        graph = FunctionGraph(outputs=graph.outputs, clone=False)  # It no longer tracks shapes.
        _shield_branches(graph)
    results = iter(graph.outputs)
    changed: _Tree = jax.tree.map(lambda x: next(results) if isinstance(x, Variable) else x, tree)
    return changed


def body_of(op: Any) -> tuple[list[Expression], list[Expression]]:
    """The inputs and stabilised outputs of a copy of an Op's inner graph, which may be frozen."""
    copies = {x: x.type() for x in op.inner_inputs}
    inputs = list(copies.values())
    for node in toposort(op.inner_outputs, blockers=op.inner_inputs):
        operands = [copies.get(x, x) for x in node.inputs]
        copy = Apply(node.op, operands, [x.type() for x in node.outputs])
        copies.update(zip(node.outputs, copy.outputs))
    return inputs, stabilised([copies.get(x, x) for x in op.inner_outputs])


def lowered(x: Expression) -> Expression:
    """The plain tensor behind one of `pymc.dims`, which has names for its axes."""
    if isinstance(x, pt.TensorVariable):
        return x
    graph = FunctionGraph(outputs=[x.values], clone=True, copy_inputs=False)
    return rewrite_graph(graph, include=("lower_xtensor",)).outputs[0]


def _shield_branches(graph: Any) -> None:
    """Let no gradient out of a branch where its switch does not select it.

    PyTensor's gradient there is zero. JAX's is zero times the branch's slope, which may be NaN.
    """
    for node in graph.toposort():
        if is_from(node.outputs[0], "Switch"):
            for branch in (1, 2):
                for user, position in _entrances(graph, node, branch):
                    x = user.inputs[position]
                    options = [x if at == branch else disconnected_grad(x) for at in (1, 2)]
                    gated = pt.switch(node.inputs[0], *options)
                    # It may have the switch's shape, where `x` was only broadcast to that.
                    graph.change_node_input(user, position, gated, check=False)


def _entrances(graph: Any, switch: Any, branch: int) -> Sequence[tuple[Any, int]]:
    """Where numbers enter the elementwise work that only this branch uses."""
    uses, pending, entrances = {(switch, branch)}, [(switch, branch)], []
    condition = switch.inputs[0].broadcastable
    while pending:
        user, position = pending.pop()
        x = user.inputs[position]
        if isinstance(x, Constant) or not x.dtype.startswith("float"):
            continue
        is_elementwise = x.owner is not None and isinstance(x.owner.op, pt.elemwise.Elemwise)
        is_as_large = all(c or not own for c, own in zip(condition, x.broadcastable))
        if is_elementwise and is_as_large and uses.issuperset(graph.clients[x]):
            inputs = [(x.owner, at) for at in range(len(x.owner.inputs))]
            pending += [use for use in inputs if use not in uses]
            uses.update(inputs)
        elif user is not switch:
            entrances.append((user, position))
    return [(user, at) for user, at in entrances if (user.inputs[at].owner, 0) not in uses]
