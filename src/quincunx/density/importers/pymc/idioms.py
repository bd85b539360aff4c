"""Finding what the user wrote, behind the expressions that PyMC has wrapped it in."""

from collections.abc import Iterator
from itertools import islice, permutations

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, equal_computations

from quincunx.density.importers.pymc.graphs import Expression, is_from

_DEEPEST = 12  # Operations between an ordinal family's probabilities and its arguments.


def bare(x: Expression) -> Expression:
    """Without copies, or the leading axes that PyTensor adds to broadcast it."""
    x = _unpadded(x)
    is_copy = is_from(x, "ViewOp", "Identity") and not is_from(x, "DisconnectedGrad", "ZeroGrad")
    return bare(x.owner.inputs[0]) if is_copy else x


def _unpadded(x: Expression) -> Expression:
    while is_from(x, "DimShuffle") and x.owner.op.is_left_expand_dims:
        x = x.owner.inputs[0]
    return x


def argument_of(x: Expression, name: str) -> Expression | None:
    """The input of the Op of this name, if that computes `x`, along the last axis if any."""
    if not is_from(x := bare(x), name):
        return None
    axis = getattr(x.owner.op, "axis", -1)
    return x.owner.inputs[0] if axis in (-1, (-1,), x.ndim - 1, (x.ndim - 1,)) else None


def ordinal_arguments(p: Expression) -> tuple[Expression, Expression, Expression | None] | None:
    """The predictor, the cutpoints and a probit's scale, if an ordinal family has made `p`.

    Those are plain Categoricals to PyMC. So guess, and see whether its formula then gives `p`.
    """
    if not any(is_from(x, "Join") for x in _behind(p, 2)):
        return None
    nearby = dict.fromkeys(_behind(p, _DEEPEST))
    quotients = (x.owner.inputs for x in nearby if is_from(x, "TrueDiv"))
    divisors = (_as_given(scale) for offset, scale in quotients if is_from(offset, "Sub"))
    scales = [1, *islice(divisors, 1)]
    for difference in (x for x in nearby if is_from(x, "Sub") and x.ndim == p.ndim):
        for column, cutpoints in permutations(difference.owner.inputs):
            is_column = is_from(column, "DimShuffle") and column.owner.op.new_order[-1:] == ("x",)
            if not (is_column and getattr(cutpoints := _as_given(cutpoints), "ndim", 0)):
                continue
            predictor = column.owner.inputs[0]
            if _is_same(p, pm.OrderedLogistic.compute_p(predictor, cutpoints)):
                return predictor, cutpoints, None
            for scale in scales:
                if _is_same(p, pm.OrderedProbit.compute_p(predictor, cutpoints, scale)):
                    return predictor, cutpoints, pt.as_tensor(scale)
    return None


def _as_given(x: Expression) -> Expression:
    """PyTensor 3 pads a constant with no Op to show for it."""
    x = _unpadded(x)
    if not isinstance(x, Constant):
        return x
    return x.data.item() if x.data.size == 1 else pt.constant(x.data.squeeze())


def _behind(x: Expression, depth: int) -> Iterator[Expression]:
    layer = [x]
    for _ in range(depth):
        layer = list(dict.fromkeys(y for x in layer if x.owner for y in x.owner.inputs))
        yield from layer


def _is_same(first: Expression, second: Expression) -> bool:
    return bool(equal_computations([first], [second]))
