"""Our distributions for PyMC's common random variables.

The rewrites of a density, and warm-up's choice of coordinates, know these by their classes.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pytensor.tensor as pt
from jax.tree_util import Partial
from pytensor.graph.basic import Constant, Variable

from quincunx import distributions as dist
from quincunx.density.importers.pymc.graphs import Expression, is_from, library_name
from quincunx.density.importers.pymc.idioms import argument_of, bare, ordinal_arguments
from quincunx.density.importers.pymc.tensors import sizes
from quincunx.errors import ModelError
from quincunx.probability.arrays import Numeric, Shape, common_shape, split_shape
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.walks import DriftingWalk

# A function and its arguments, which are expressions, recipes or lists of those. It is a pytree.
Recipe: TypeAlias = Any


def recipe_for(variable: Expression) -> Recipe | None:
    """How to make the distribution of a random variable, if we have it."""
    node = variable.owner
    name = node and library_name(type(node.op))  # Not a base's: a subclass may have another logp.
    if name == "TruncatedRV":
        return _bounded(dist.Truncated, recipe_for(_untruncated(variable)), *node.inputs[-2:])
    translate = _FAMILIES.get(name)
    return translate and translate(*node.op.dist_params(node))


def build(recipe: Recipe, value_of: Callable[[Expression], Numeric]) -> Any:
    if isinstance(recipe, Partial):
        named = {name: build(part, value_of) for name, part in recipe.keywords.items()}
        return recipe.func(*build(list(recipe.args), value_of), **named)
    if isinstance(recipe, list):
        return [build(part, value_of) for part in recipe]
    return value_of(recipe) if isinstance(recipe, Variable) else recipe


def of_shape(distribution: Distribution, shape: Shape) -> Distribution:
    batch = split_shape(shape, distribution.event_dim)[0]
    if common_shape(batch, distribution.batch_shape) != batch:
        raise ModelError(
            f"It has shape {shape}, from its observations, dims or shape, but its parameters have "
            f"shape {distribution.shape()}. Make them agree."
        )
    return distribution.expand(batch)


def _family(family: Callable[..., Distribution], *names: str) -> Callable[..., Recipe]:
    """PyMC's parameters, in order, are ours of these names."""
    return lambda *parameters: _recipe(family, **dict(zip(names, parameters, strict=True)))


def _recipe(family: Callable[..., Distribution], **parameters: Expression) -> Recipe:
    return Partial(family, **{name: bare(x) for name, x in parameters.items()})


def _chances(p: Expression, link: str = "Sigmoid") -> dict[str, Expression]:
    """PyMC turns logits into probabilities, which round to 0 or 1."""
    logits = argument_of(p, link)
    return {"probs": p} if logits is None else {"logits": logits}


def _categorical(p: Expression) -> Recipe:
    match ordinal_arguments(bare(p)):
        case predictor, cutpoints, None:
            return _recipe(dist.OrderedLogistic, predictor=predictor, cutpoints=cutpoints)
        case predictor, cutpoints, scale:
            end = pt.full_like(cutpoints[..., :1], np.inf, dtype="float64")
            normal = _recipe(dist.Normal, loc=predictor, scale=scale)
            return Partial(dist.Binned, normal, pt.concatenate([-end, cutpoints, end], axis=-1))
    return _recipe(dist.Categorical, **_chances(p, "Softmax"))


def _negative_binomial(count: Expression, p: Expression) -> Recipe:
    logits = argument_of(p, "Sigmoid")
    logits = pt.log(p) - pt.log1p(-p) if logits is None else logits
    return _recipe(dist.NegativeBinomial, total_count=count, logits=-logits)


def _multivariate_normal(mean: Expression, covariance: Expression) -> Recipe:
    if (precision := argument_of(covariance, "MatrixInverse")) is not None:
        return _recipe(dist.MultivariateNormal, loc=mean, precision_matrix=precision)
    return _recipe(dist.MultivariateNormal, loc=mean, scale_tril=_factor(covariance))


def _factor(covariance: Expression) -> Expression:
    """If the user gave a factor, PyTensor's rewrites find it again."""
    return pt.linalg.cholesky(bare(covariance))


def _half_normal(loc: Expression, scale: Expression) -> Recipe | None:
    return _recipe(dist.HalfNormal, scale=scale) if _is_zero(loc) else None


def _bounded(
    combinator: Callable[..., Distribution], base: Recipe | None, low: Expression, high: Expression
) -> Recipe | None:
    return base and Partial(combinator, base, low=bare(low), high=bare(high))


def _untruncated(variable: Expression) -> Expression:
    return variable.owner.op.base_rv_op.make_node(*variable.owner.inputs[:-2]).default_output()


def _mixture(weights: Expression, *components: Expression) -> Recipe | None:
    if len(components) == 2 and _is_zero(components[0]) and components[1].dtype.startswith("int"):
        return _with_zeros(dist.ZeroInflatedDistribution, weights, components[1])
    labels = _recipe(dist.Categorical, **_chances(weights, "Softmax"))
    parts = [recipe_for(component) for component in components]
    if None in parts:
        return None
    return Partial(_mixed, labels, parts)


def _is_zero(x: Expression) -> bool:
    """Whether it is the number, or a random variable that is always that."""
    x = bare(x.owner.inputs[-1] if is_from(x, "DiracDeltaRV") else x)
    return isinstance(x, Constant) and not np.any(x.data)


def _with_zeros(
    combinator: Callable[..., Distribution], weights: Expression, other: Expression
) -> Recipe | None:
    base = recipe_for(other)
    return base and Partial(combinator, base, gate=weights[..., 0])


def _hurdle(weights: Expression, _: Expression, other: Expression) -> Recipe | None:
    """PyMC has truncated a count at 1, as our Hurdle does by itself."""
    is_count = other.dtype.startswith("int") and is_from(other, "TruncatedRV")
    return _with_zeros(dist.Hurdle, weights, _untruncated(other) if is_count else other)


def _random_walk(first: Expression, later: Expression, steps: Expression) -> Recipe | None:
    if not all(rv.owner and library_name(type(rv.owner.op)) == "NormalRV" for rv in (first, later)):
        return None
    parameters = [bare(x) for rv in (first, later) for x in rv.owner.op.dist_params(rv.owner)]
    if any(x.ndim == later.ndim for x in parameters):  # They have an axis for time.
        return None
    return Partial(lambda *args: DriftingWalk(*args[:-1], *sizes(args[-1])), *parameters, steps + 1)


def _mixed(labels: Any, parts: list[Distribution]) -> Distribution:
    if len(parts) > 1:
        return dist.MixtureGeneral(labels, parts)
    batch = np.broadcast_shapes(parts[0].batch_shape, np.shape(labels.probs)[-1:])
    return dist.MixtureSameFamily(labels, parts[0].expand(batch))


def _zero_sum_normal(scale: Numeric, shape: Numeric) -> Distribution:
    """PyMC's scale has an axis of length 1 for each of the event's, or none at all."""
    event = sizes(shape)
    return dist.ZeroSumNormal(scale.reshape(split_shape(scale.shape, len(event))[0]), event)


_FAMILIES: dict[str, Callable[..., Recipe | None]] = {
    "BetaRV": _family(dist.Beta, "concentration1", "concentration0"),
    "BetaClippedRV": _family(dist.Beta, "concentration1", "concentration0"),
    "CauchyRV": _family(dist.Cauchy, "loc", "scale"),
    "ExponentialRV": lambda scale: _recipe(dist.Exponential, rate=1 / bare(scale).astype(float)),
    "FlatRV": lambda: Partial(dist.ImproperUniform, dist.constraints.real),
    "GammaRV": lambda shape, scale: _recipe(
        dist.Gamma, concentration=shape, rate=1 / bare(scale).astype(float)
    ),
    "GumbelRV": _family(dist.Gumbel, "loc", "scale"),
    "HalfCauchyRV": lambda *parameters: (
        _recipe(dist.HalfCauchy, scale=parameters[0]) if len(parameters) == 1 else None
    ),
    "HalfFlatRV": lambda: Partial(dist.ImproperUniform, dist.constraints.positive),
    "HalfNormalRV": _half_normal,
    "HalfStudentTRV": _family(dist.HalfStudentT, "df", "scale"),
    "InvGammaRV": _family(dist.InverseGamma, "concentration", "rate"),
    "KumaraswamyRV": _family(dist.Kumaraswamy, "concentration1", "concentration0"),
    "LaplaceRV": _family(dist.Laplace, "loc", "scale"),
    "LogisticRV": _family(dist.Logistic, "loc", "scale"),
    "LogNormalRV": _family(dist.LogNormal, "loc", "scale"),
    "NormalRV": _family(dist.Normal, "loc", "scale"),
    "ParetoRV": _family(dist.Pareto, "alpha", "scale"),
    "SkewNormalRV": _family(dist.SkewNormal, "loc", "scale", "skewness"),
    "StudentTRV": _family(dist.StudentT, "df", "loc", "scale"),
    "TruncatedNormalRV": _family(dist.TruncatedNormal, "loc", "scale", "low", "high"),
    "UniformRV": _family(dist.Uniform, "low", "high"),
    "VonMisesRV": _family(dist.VonMises, "loc", "concentration"),
    "WeibullBetaRV": _family(dist.Weibull, "concentration", "scale"),
    # Discrete
    "BernoulliRV": lambda p: _recipe(dist.Bernoulli, **_chances(p)),
    "BetaBinomialRV": _family(dist.BetaBinomial, "total_count", "concentration1", "concentration0"),
    "BinomialRV": lambda n, p: _recipe(dist.Binomial, total_count=n, **_chances(p)),
    "CategoricalRV": _categorical,
    "DirichletMultinomialRV": _family(dist.DirichletMultinomial, "total_count", "concentration"),
    "DiscreteUniformRV": _family(dist.DiscreteUniform, "low", "high"),
    "MultinomialRV": lambda n, p: _recipe(
        dist.Multinomial, total_count=n, **_chances(p, "Softmax")
    ),
    "NegBinomialRV": _negative_binomial,
    "PoissonRV": _family(dist.Poisson, "rate"),
    # Vectors
    "DirichletRV": _family(dist.Dirichlet, "concentration"),
    "MvNormalRV": _multivariate_normal,
    "MvStudentTRV": lambda df, mean, scale: _recipe(
        dist.MultivariateStudentT, df=df, loc=mean, scale_tril=_factor(scale)
    ),
    "ZeroSumNormalRV": _family(_zero_sum_normal, "scale", "shape"),
    # Made of others
    "CensoredRV": lambda base, low, high: _bounded(dist.Censored, recipe_for(base), low, high),
    "MixtureRV": _mixture,
    "RandomWalkRV": _random_walk,
    "_HurdleRV": _hurdle,
}
