"""Computing PyTensor's expressions: by NumPy where only data are needed, and else by JAX.

So every shape is known while the model is traced, and work on the data is done once.
"""

import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.tensor.random.type import RandomType

from quincunx import checks
from quincunx.density.importers.pymc import families, host
from quincunx.density.importers.pymc.graphs import Expression, body_of, entry_for
from quincunx.density.importers.pymc.scalars import scalar_function
from quincunx.density.importers.pymc.scans import scan
from quincunx.density.importers.pymc.tensors import OPERATIONS, sizes
from quincunx.errors import ModelError, QuincunxError, ValidationError
from quincunx.host import on_host
from quincunx.probability.arrays import Numeric, is_traced, namespace
from quincunx.probability.validation import errors_at

_JAX_DISPATCH = "pytensor.link.jax.dispatch"


class Evaluation:
    """The values of expressions, given those of their inputs. Each is computed once.

    `place` is the site that messages name. Random variables can be drawn only with a `key`.
    """

    def __init__(
        self, values: MutableMapping[Any, Any], place: str = "The model", key: Array | None = None
    ) -> None:
        self._values, self._place, self._key = values, place, key

    def at(self, place: str) -> "Evaluation":
        return Evaluation(self._values, place)

    def given(self, values: Mapping[Any, Any], key: Array | None = None) -> "Evaluation":
        """One that knows more inputs. What it computes stays out of this one."""
        scope = Evaluation(ChainMap({}, self._values), self._place, key)
        for x, value in values.items():
            scope[x] = value
        return scope

    def __setitem__(self, x: Expression, value: Any) -> None:
        dtype = host.wide_type(x)
        if dtype is not None and not hasattr(value, "tocoo"):
            value = value if is_traced(value) else np.asarray(value)
            value = value if value.dtype == dtype else value.astype(dtype)
        self._values[x] = value

    def __getitem__(self, wanted: Expression) -> Any:
        values, pending = self._values, [wanted]
        while pending:  # Recursion would overflow on a model with a long Python loop.
            x = pending[-1]
            if x in values:
                pending.pop()
            elif x.owner is None:
                self[x] = x.data if isinstance(x, Constant) else self._stream(x)
            elif unknown := [needed for needed in x.owner.inputs if needed not in values]:
                pending += unknown
            else:
                inputs = [values[needed] for needed in x.owner.inputs]
                with _explaining_misfits(x.owner.op, inputs):
                    results = self._apply(x.owner, inputs)
                for output, result in zip(x.owner.outputs, results, strict=True):
                    self[output] = result
        return values[wanted]

    def _stream(self, x: Expression) -> Numeric:
        """JAX's keys stand in for NumPy's generators."""
        if not isinstance(x.type, RandomType):
            raise ModelError(f"It uses {x}, which is not a variable or data of this model.")
        if self._key is None:
            raise ModelError(
                "It depends on random numbers that are not a variable of this model, such as "
                "those of a `dist()`, a Minibatch or a Simulator. Give them a name in the model."
            )
        self._key, key = jax.random.split(self._key)
        return key

    def _apply(self, node: Any, inputs: list[Any]) -> Sequence[Any]:
        if rule := entry_for(node.op, _ALWAYS):
            results = rule(self, node, inputs)
        elif not (is_traced(inputs) or isinstance(node.op, HasInnerGraph)):
            results = host.perform(node, inputs)
        elif function := self._in_jax(node):
            results = function(*inputs)
        else:
            results = host.call_back(node, inputs, self._function)
        return results if isinstance(results, list | tuple) else [results]

    def _in_jax(self, node: Any) -> Callable[..., Any] | None:
        op = node.op
        if operation := entry_for(op, OPERATIONS):
            return partial(operation, op)
        if function := scalar_function(getattr(op, "scalar_op", op)):
            return function
        if entry_for(op, {"OpFromGraph": True}):
            return self._body(node)
        # Whoever has registered a JAX version of an Op has imported the registry.
        if registry := getattr(sys.modules.get(_JAX_DISPATCH), "jax_funcify", None):
            try:
                registered: Callable[..., Any] = registry(op, node=node)
                return registered
            except (AttributeError, NotImplementedError):
                pass
        return None

    def _function(
        self, inputs: Sequence[Expression], values: Sequence[Any], outputs: Sequence[Expression]
    ) -> list[Any]:
        scope = Evaluation({}, self._place).given(dict(zip(inputs, values, strict=True)))
        return [scope[x] for x in outputs]

    def _body(self, node: Any) -> Callable[..., list[Any]]:
        if not hasattr(node.tag, "body"):
            node.tag.body = body_of(node.op)
        inputs, outputs = node.tag.body
        return lambda *values: self._function(inputs, values, outputs)

    def _blockwise(self, node: Any, inputs: list[Any]) -> Any:
        if not hasattr(node.tag, "core"):
            node.tag.core = node.op._create_dummy_core_node(node.inputs)
        op, core, rank = node.op, node.tag.core, node.op.batch_ndim(node)
        varying = [at for at, x in enumerate(inputs) if set(x.shape[:rank]) - {1}]
        if varying and not (is_traced(inputs) or isinstance(core.op, HasInnerGraph)):
            return host.perform(node, inputs)
        # An input that is the same for the whole batch stays known, as a size must.
        shared = set(range(len(inputs))) - set(varying)
        operands = [x.reshape(x.shape[rank:]) if at in shared else x for at, x in enumerate(inputs)]
        if not varying:
            return [x.reshape((1,) * rank + x.shape) for x in self._apply(core, operands)]

        def one(*operands: Any) -> Any:
            results = self._apply(core, list(operands))
            return results[0] if len(results) == 1 else tuple(results)

        cores = ",".join(f"({','.join(op.inputs_sig[at])})" for at in varying)
        signature = f"{cores}->{op.signature.partition('->')[2]}"
        return jnp.vectorize(one, excluded=shared, signature=signature)(*operands)

    def _checked(self, node: Any, inputs: list[Any]) -> Numeric:
        """A failed check of parameters gives minus infinity, as in PyMC. Any other gives NaN."""
        value, *conditions = inputs
        xp, message = namespace(conditions), f"It fails PyMC's check {node.op.msg!r}."
        holds = xp.all(xp.array([xp.all(condition) for condition in conditions]))
        is_soft = getattr(node.op, "can_be_replaced_by_ninf", False)

        def report() -> None:
            with errors_at(self._place):
                raise ValidationError(message)

        if not (is_traced(holds) or holds):
            report()
        if not is_traced(holds) or value.dtype.kind != "f":
            return value
        fails = checks.check(~holds, report) if checks.raising.value else ~holds
        return jnp.where(fails, -np.inf if is_soft else np.nan, value)

    def _chosen(self, node: Any, inputs: list[Any]) -> list[Any]:
        condition, count = inputs[0], len(node.outputs)
        if_true, if_false = inputs[1 : 1 + count], inputs[1 + count :]
        if is_traced(condition):
            return [jnp.where(condition, *pair) for pair in zip(if_true, if_false)]
        return if_true if condition else if_false

    def _drawn(self, node: Any, inputs: list[Any]) -> list[Any]:
        """A `RandomVariable` takes a generator, a size and its parameters."""
        following, key = jax.random.split(inputs[0])
        node = node.op.make_node(*(x if isinstance(x, Constant) else x.type() for x in node.inputs))
        (shape,) = host.output_shapes(node, node.outputs[1:], [None, *inputs[1:]], self._function)
        if recipe := families.recipe_for(node.outputs[1]):
            scope = Evaluation({}, self._place).given(dict(zip(node.inputs, inputs)))
            distribution = families.of_shape(families.build(recipe, scope.__getitem__), shape)
            return [following, distribution.sample(key)]

        def draw(seed: np.ndarray, *parameters: Any) -> list[Any]:
            return host.perform(node, [np.random.default_rng(seed), inputs[1], *parameters])[1:]

        try:
            with suppress(ValueError):  # The stand-ins for parameters may be invalid.
                draw(np.zeros(1, int), *host.stand_ins(inputs[2:]))
        except NotImplementedError as error:
            raise ModelError(f"PyMC cannot draw from it: {error}") from error
        result = jax.ShapeDtypeStruct(shape, host.wide_type(node.outputs[1]))
        parameters = map(jnp.asarray, inputs[2:])
        return [following, *on_host(draw, [result], jax.random.key_data(key), *parameters)]


@contextmanager
def _explaining_misfits(op: Any, inputs: list[Any]) -> Iterator[None]:
    try:
        yield
    except QuincunxError:
        raise
    except (IndexError, TypeError, ValueError) as error:
        shapes = " and ".join(str(x.shape) for x in inputs if hasattr(x, "shape"))
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ModelError(
            f"{op} fails on arrays of shapes {shapes}: {reason}. "
            "Check that the data agree in length, and that indices start at 0."
        ) from error


# The Ops that never run their own code, even on data.
_ALWAYS: dict[str, Callable[[Evaluation, Any, list[Any]], Any]] = {
    "AllocEmpty": lambda _, __, shape: np.zeros(sizes(*shape)),
    "Blockwise": Evaluation._blockwise,
    "CheckAndRaise": Evaluation._checked,
    "IfElse": Evaluation._chosen,
    "JAXOp": lambda _, node, inputs: node.op.jax_func(*map(jnp.asarray, inputs)),  # wrap_jax
    "RandomVariable": Evaluation._drawn,
    "Scan": lambda self, node, inputs: scan(node.op, self._body(node), inputs),
    "Shape": lambda _, __, inputs: np.array(inputs[0].shape, np.int64),
    "Shape_i": lambda _, node, inputs: np.int64(inputs[0].shape[node.op.i]),
}
