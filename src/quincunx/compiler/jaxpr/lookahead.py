"""Taking a simulation's random numbers out of its loop, to make them a vector at a time."""

from typing import Any

from jax.extend.core import Var

from quincunx.compiler.graph.scans import WIDEST_NODE
from quincunx.compiler.jaxpr.operands import opened

_LENGTHS = range(16, 2**20)  # Longer scans would need too much memory.


def split_off_noise(body: Any, constants: int, carries: int, length: int) -> tuple[Any, Any] | None:
    """Two jaxprs in place of a scan's `body`, or None if it draws nothing that can be made early.

    The first takes the constants and a row, and does the small work that needs no carry. The second
    takes the body's arguments, and then those results.
    """
    jaxpr, _ = opened(body)
    if length not in _LENGTHS or jaxpr.constvars:
        return None
    fixed, rows = jaxpr.invars[:constants], jaxpr.invars[constants + carries :]
    invariant, varying = set(fixed), set()
    early, late = [], []
    for equation in jaxpr.eqns:
        reads: set[Any] = {atom for atom in equation.invars if isinstance(atom, Var)}
        is_small = all(x.aval.size <= WIDEST_NODE for x in (*reads, *equation.outvars))
        if reads <= invariant:  # Both halves have it, and it runs once, before either.
            invariant.update(equation.outvars)
            early.append(equation)
            late.append(equation)
        elif is_small and all(x in invariant or x in varying or x in rows for x in reads):
            varying.update(equation.outvars)
            early.append(equation)
        else:
            late.append(equation)
    if not any(eqn.primitive.name == "random_bits" and eqn.outvars[0] in varying for eqn in early):
        return None
    read_late = (*(atom for equation in late for atom in equation.invars), *jaxpr.outvars)
    handed_on = list(dict.fromkeys(x for x in read_late if isinstance(x, Var) and x in varying))
    return (
        jaxpr.replace(invars=[*fixed, *rows], outvars=handed_on, eqns=early),
        jaxpr.replace(invars=[*jaxpr.invars, *handed_on], eqns=late),
    )
