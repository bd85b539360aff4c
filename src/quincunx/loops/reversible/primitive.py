"""The loop's primitive, and the description of the loop that is its parameter."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Primitive, Var, jaxpr_as_fun
from jax.interpreters import ad, mlir
from jax.interpreters.partial_eval import dce_jaxpr

from quincunx.dataflow import bind
from quincunx.loops import eager
from quincunx.loops.guards import evaluate_if, needs_guards

Flags = Sequence[bool]  # One for each operand of a loop, or each argument or result of a jaxpr.
OnLeaves = Callable[..., Any]

# Its `jaxpr` parameter is the plain loop, which is all that a back end needs to read.
while_primitive: Any = Primitive("reversible_while")
while_primitive.multiple_results = True


@dataclass(frozen=True, eq=False, repr=False)
class Loop:
    """Two closed jaxprs of the operands, which are the constants and then the carries."""

    cond: Any
    body: Any
    # For each vmap whose members stop at different steps, outermost first, the operands that have
    # its axis. The jaxprs are those of one member, so that reversal can tell members apart.
    batches: tuple[Flags, ...] = ()
    stops_together: bool = False  # Under vmap, every member goes on until the last would stop.
    is_derivative: bool = False  # Only the tangents among its results are used.

    def __call__(self, *operands: Any) -> list[Any]:
        plain = traced(self.batched(self._plain), map(jax.typeof, operands))
        return list(while_primitive.bind(*operands, loop=self, jaxpr=plain))

    @property
    def types(self) -> list[Any]:
        return list(self.body.in_avals)

    @property
    def first_carry(self) -> int:
        return len(self.body.in_avals) - len(self.body.out_avals)

    def batched(self, function: OnLeaves) -> OnLeaves:
        for flags in reversed(self.batches):
            function = jax.vmap(function, tuple(0 if flag else None for flag in flags))
        return function

    def reached_from(self, flags: Flags) -> list[bool]:
        """These operands, and the carries that a step, or several, computes from them."""
        flags, first = list(flags), self.first_carry
        while True:
            reached = zip(flags[first:], dependent_results(self.body.jaxpr, flags))
            if (carries := [old or new for old, new in reached]) == flags[first:]:
                return flags
            flags[first:] = carries

    def cond_reads(self, flags: Flags) -> bool:
        return dependent_results(self.cond.jaxpr, flags)[0]

    def restricted(self, kept: Flags) -> "Loop":
        """The loop on some operands. Neither they nor the condition may depend on the others."""

        def on_kept(closed: Any, wanted: Flags) -> Any:
            def function(*operands: Any) -> list[Any]:
                unused = (ad.zeros_like_aval(x) for x in compress(self.types, inverted(kept)))
                return [*compress(jaxpr_as_fun(closed)(*merged(kept, operands, unused)), wanted)]

            return traced(function, compress(self.types, kept))

        cond, body = on_kept(self.cond, [True]), on_kept(self.body, kept[self.first_carry :])
        batches = tuple([*compress(flags, kept)] for flags in self.batches)
        return replace(self, cond=cond, body=body, batches=batches)

    def only_if_active(self) -> "Loop":
        """With one more constant, the first, which must be true for any step to be taken."""
        types = [jax.core.ShapedArray((), bool), *self.types]
        return replace(
            self,
            cond=traced(lambda active, *xs: active & evaluate_if(active, self.cond, *xs)[0], types),
            body=traced(lambda active, *xs: evaluate_if(active, self.body, *xs), types),
            batches=tuple([False, *flags] for flags in self.batches),
        )

    def _plain(self, *operands: Any) -> list[Any]:
        constants, init = operands[: self.first_carry], list(operands[self.first_carry :])

        def goes_on(carries: list[Any]) -> Any:
            return jaxpr_as_fun(self.cond)(*constants, *carries)[0]

        def step(carries: list[Any]) -> list[Any]:
            if self.batches and needs_guards(self.body.jaxpr):
                return evaluate_if(goes_on(carries), self.body, *constants, *carries)
            return list(jaxpr_as_fun(self.body)(*constants, *carries))

        return lax.while_loop(goes_on, step, init)


def reversible_while(
    cond: Callable[[Any], Array],
    body: Callable[[Any], Any],
    init: Any,
    *,
    stops_together: bool = False,
) -> Any:
    """`lax.while_loop`, for a body that keeps the carry's types."""
    carries = jax.tree.leaves(init)
    structure: Any = jax.tree.structure(init)
    test = jax.make_jaxpr(lambda *xs: cond(structure.unflatten(xs)))(*carries)
    step = jax.make_jaxpr(lambda *xs: body(structure.unflatten(xs)))(*carries)

    # What the two close over may be differentiated or batched, so it must become operands.
    def closed(jaxpr: Any, own: slice) -> Any:
        return traced(
            lambda *xs: jax.core.eval_jaxpr(jaxpr, xs[own], *xs[len(constants) :]),
            map(jax.typeof, [*constants, *carries]),
        )

    constants, split = [*test.consts, *step.consts], len(test.consts)
    jaxprs = closed(test.jaxpr, slice(split)), closed(step.jaxpr, slice(split, len(constants)))
    return structure.unflatten(Loop(*jaxprs, stops_together=stops_together)(*constants, *carries))


def traced(function: OnLeaves, types: Iterable[Any]) -> Any:
    """A closed jaxpr, without the work that no result needs."""
    closed = jax.make_jaxpr(lambda *xs: function(*xs))(*types)
    jaxpr, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
    return ClosedJaxpr(jaxpr, closed.consts)


def dependent_results(jaxpr: Any, flags: Flags) -> list[bool]:
    """Which results depend on the flagged arguments."""
    reached = set(compress(jaxpr.invars, flags))

    def are_reached(atoms: Sequence[Any]) -> list[bool]:
        return [isinstance(atom, Var) and atom in reached for atom in atoms]

    for equation in jaxpr.eqns:
        if any(inputs := are_reached(equation.invars)):
            reached.update(compress(equation.outvars, _dependent_outputs(equation, inputs)))
    return are_reached(jaxpr.outvars)


def _dependent_outputs(equation: Any, inputs: Flags) -> Flags:
    """A derivative's `jit`, `scan` or `cond` makes both values and tangents: tell them apart."""
    outputs = range(len(equation.outvars))
    if equation.primitive is while_primitive:
        loop = equation.params["loop"]
        reached = loop.reached_from(inputs)
        return [True for _ in outputs] if loop.cond_reads(reached) else reached[loop.first_carry :]
    if len(outputs) == 1 or all(inputs):
        return [True for _ in outputs]
    alone = jax.make_jaxpr(lambda *xs: bind(equation, xs))(*(x.aval for x in equation.invars))
    needs = (dce_jaxpr(alone.jaxpr, [other == at for other in outputs])[1] for at in outputs)
    return [any(compress(inputs, needed)) for needed in needs]


def merged(flags: Flags, if_true: Iterable[Any], if_false: Iterable[Any]) -> list[Any]:
    sources = iter(if_false), iter(if_true)
    return [next(sources[flag]) for flag in flags]


def inverted(flags: Flags) -> list[bool]:
    return [not flag for flag in flags]


def _call(*operands: Any, loop: Loop, jaxpr: Any) -> Any:
    return jaxpr_as_fun(jaxpr)(*operands)


while_primitive.def_impl(lambda *operands, loop, jaxpr: eager.run(jaxpr_as_fun(jaxpr), *operands))
while_primitive.def_effectful_abstract_eval(
    lambda *_, loop, jaxpr: (jaxpr.out_avals, jaxpr.effects)
)
mlir.register_lowering(while_primitive, mlir.lower_fun(_call, multiple_results=True))
