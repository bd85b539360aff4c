"""A PyMC model as a list of statements, in which placeholders stand for its random variables."""

import os
from collections.abc import Mapping
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.basic import conditional_logp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import clone_replace

from quincunx.density.importers.pymc.families import Recipe, recipe_for
from quincunx.density.importers.pymc.graphs import (
    Expression,
    expressions_in,
    inputs_of,
    is_from,
    lowered,
    stabilised,
    without_compilers,
)
from quincunx.errors import ModelError, user_location
from quincunx.probability.validation import errors_at
from quincunx.records import record, static


@record
class Score:
    """PyMC's own log density of the placeholder `value`."""

    value: Expression
    log_density: Expression
    generator: Any = static()  # The random variable, to draw from.


@record
class Bijection:
    """PyMC's own transform, between the placeholders `free` and `value`."""

    free: Expression
    value: Expression
    constrained: Expression  # Of `free`, as is `log_jacobian`.
    log_jacobian: Expression
    unconstrained: Expression  # Of `value`.
    narrows_support: bool = static()  # Whether it may leave out part of the distribution.
    cuts_fixed_share: bool = static()  # Whether no other variable changes how much.
    order: int = static()  # 1 or -1 if draws may be sorted, up or down, to meet it. Else 0.


@record
class Statement:
    name: str = static()
    kind: Any = static()  # That of the site.
    location: str = static()
    dims: tuple[str | None, ...] = static()
    value: Expression  # None for a free variable.
    # Of random variables only:
    placeholder: Expression = None
    shape: Expression = None
    recipe: Recipe | None = None
    score: Score | None = None  # If there is no recipe.
    bijection: Bijection | None = None  # If our own would not do.


def statements_of(model: Any) -> list[Statement]:
    """In an order in which each comes after the random variables that it needs."""
    placeholders = {rv: rv.type(rv.name) for rv in model.basic_RVs}
    expressions = [*model.deterministics, *model.potentials]
    nodes = list(dict.fromkeys(rv.owner for rv in model.basic_RVs))
    needed = [*expressions, *(x for node in nodes for x in node.inputs)]
    detached = dict(zip(needed, clone_replace(needed, placeholders)))
    copies = {
        node: node.clone_with_new_inputs([detached[x] for x in node.inputs]) for node in nodes
    }

    statements = []
    for x in sorted([*model.basic_RVs, *expressions], key=_by_declaration(model)):
        dims = tuple(model.named_vars_to_dims.get(x.name) or getattr(x.type, "dims", ()))
        head = {"name": x.name, "location": _location(x), "dims": dims}
        if x in placeholders:
            with errors_at(f"site {x.name!r} ({head['location']})"), without_compilers():
                parts = _random_variable(model, x, copies[x.owner], placeholders)
            statements.append(Statement(**head, kind="sample", **parts))
        else:
            kind = "factor" if x in model.potentials else "deterministic"
            statements.append(Statement(**head, kind=kind, value=detached[x]))
    return _parents_first(stabilised(statements))


def _by_declaration(model: Any) -> Any:
    positions = {name: position for position, name in enumerate(model.named_vars)}
    return lambda x: positions[x.name]


def _random_variable(
    model: Any, rv: Expression, node: Any, placeholders: Mapping[Any, Any]
) -> dict[str, Any]:
    """`node` makes `rv` from placeholders."""
    if is_from(rv, "MinibatchRandomVariable"):
        raise ModelError(
            "It has a total_size, so its density is only an estimate. Observe all the data, "
            "without pm.Minibatch."
        )

    def data_of(x: Expression) -> Expression:
        return model.rvs_to_values[x] if x in model.observed_RVs else None

    own = node.outputs[rv.index]
    plain = _without_names(own)
    parts = {"value": data_of(rv), "placeholder": placeholders[rv], "shape": pt.shape(plain)}
    parts["recipe"] = recipe = recipe_for(plain)
    if recipe is None:
        # The missing and observed parts of one variable come from one node, and share a density.
        values = {
            copy: placeholders[x] if data_of(x) is None else data_of(x)
            for x, copy in zip(rv.owner.outputs, node.outputs)
            if x in placeholders
        }
        values[own] = value = own.type()
        try:
            parts["score"] = Score(value, conditional_logp(values, warn_rvs=False)[value], own)
        except (NotImplementedError, RuntimeError) as error:
            raise ModelError(f"PyMC has no log density for it: {error}") from error
    transform = model.rvs_to_transforms[rv]
    if transform is not None and rv in model.free_RVs:
        parts["bijection"] = _bijection(transform, own, plain, model.rvs_to_values[rv], recipe)
    return parts


def _without_names(x: Expression) -> Expression:
    x = lowered(x)
    while is_from(x, "TensorFromXTensor", "XTensorFromTensor"):
        x = x.owner.inputs[0]
    return x


def _is_default(transform: Any, rv: Expression, plain: Expression) -> bool:
    """Whether it is the one whose image is the whole support."""
    base = plain.owner.inputs[0] if is_from(plain, "DimShuffle") else plain
    default = _default_transform(base.owner.op, base)
    if default is None or default.name != transform.name:
        return False
    if transform.name != "interval" or rv is not plain:
        return True
    x, inputs = rv.type(), rv.owner.inputs
    return bool(
        equal_computations([default.backward(x, *inputs)], [transform.backward(x, *inputs)])
    )


def _bijection(
    transform: Any, rv: Expression, plain: Expression, like: Expression, recipe: Recipe | None
) -> Bijection | None:
    """None if our family's own bijection covers the same values."""
    *firsts, last = getattr(transform, "transform_list", [transform])
    narrows_support = bool(firsts) or not _is_default(last, rv, plain)
    if recipe is not None and not narrows_support:
        return None
    is_exchangeable = recipe is not None and all(
        all(x.broadcastable[-1:]) for x in expressions_in(recipe)
    )
    sorts = last.name == "ordered" and is_exchangeable
    only_sorts = sorts and not last.positive and all(_is_default(x, rv, plain) for x in firsts)
    has_random_parents = any(not isinstance(x, SharedVariable) for x in inputs_of(rv))
    free, value, inputs = like.type(), rv.type(), rv.owner.inputs
    return Bijection(
        free,
        value,
        constrained=transform.backward(free, *inputs),
        log_jacobian=transform.log_jac_det(free, *inputs),
        unconstrained=transform.forward(value, *inputs),
        narrows_support=narrows_support,
        cuts_fixed_share=not (narrows_support and has_random_parents) or only_sorts,
        order=(1 if last.ascending else -1) if sorts else 0,
    )


def _parents_first(statements: list[Statement]) -> list[Statement]:
    """Models that PyMC has transformed, as by `pm.do`, are not always declared in that order."""
    makers = {x.placeholder: x for x in statements if x.kind == "sample"}
    ordered: dict[str, Statement] = {}

    def add(statement: Statement) -> None:
        if statement.name not in ordered:
            for x in inputs_of(statement):
                if x in makers and makers[x] is not statement:
                    add(makers[x])
            ordered[statement.name] = statement

    for statement in statements:
        add(statement)
    return list(ordered.values())


def _location(x: Expression) -> str:
    """PyTensor keeps the last few calls that led to each variable."""
    for path, line, *_ in reversed(
        [frame for calls in getattr(x.tag, "trace", ()) for frame in calls]
    ):
        if not {"pymc", "pytensor"} & set(path.split(os.sep)[-5:-1]):
            return f"{os.path.basename(path)}:{line}"
    return user_location()
