"""NumPyro's names for particular uses of the combinators."""

from collections.abc import Sequence

from quincunx.probability.arrays import Numeric
from quincunx.probability.combinators.mixtures import MixtureGeneral, MixtureSameFamily
from quincunx.probability.combinators.truncated import Truncated
from quincunx.probability.combinators.zeros import ZeroInflatedDistribution
from quincunx.probability.distribution import Distribution
from quincunx.probability.families.cauchy import Cauchy
from quincunx.probability.families.discrete.negative_binomial import NegativeBinomial2
from quincunx.probability.families.discrete.poisson import Poisson
from quincunx.probability.families.normal import Normal


def TruncatedDistribution(
    base_dist: Distribution,
    low: Numeric = None,
    high: Numeric = None,
    *,
    validate_args: bool | None = None,
) -> Truncated:
    """The same as `Truncated`."""
    return Truncated(base_dist, low, high, validate_args=validate_args)


def TruncatedNormal(
    loc: Numeric = 0.0,
    scale: Numeric = 1.0,
    *,
    low: Numeric = None,
    high: Numeric = None,
    validate_args: bool | None = None,
) -> Truncated:
    """`loc` and `scale` are those of the Normal before it is truncated."""
    base = Normal(loc, scale, validate_args=validate_args)
    return Truncated(base, low, high, validate_args=validate_args)


def TruncatedCauchy(
    loc: Numeric = 0.0,
    scale: Numeric = 1.0,
    *,
    low: Numeric = None,
    high: Numeric = None,
    validate_args: bool | None = None,
) -> Truncated:
    """`loc` and `scale` are those of the Cauchy before it is truncated."""
    base = Cauchy(loc, scale, validate_args=validate_args)
    return Truncated(base, low, high, validate_args=validate_args)


def Mixture(
    mixing_distribution: Distribution,
    component_distributions: Distribution | Sequence[Distribution],
    *,
    validate_args: bool | None = None,
) -> MixtureSameFamily | MixtureGeneral:
    """A `MixtureSameFamily` of one distribution, or a `MixtureGeneral` of a list."""
    components = component_distributions
    if isinstance(components, Distribution):
        return MixtureSameFamily(mixing_distribution, components, validate_args=validate_args)
    return MixtureGeneral(mixing_distribution, components, validate_args=validate_args)


def ZeroInflatedPoisson(
    gate: Numeric, rate: Numeric = 1.0, *, validate_args: bool | None = None
) -> ZeroInflatedDistribution:
    """Zero with probability `gate`, and otherwise a Poisson count."""
    base = Poisson(rate, validate_args=validate_args)
    return ZeroInflatedDistribution(base, gate=gate, validate_args=validate_args)


def ZeroInflatedNegativeBinomial2(
    mean: Numeric,
    concentration: Numeric,
    *,
    gate: Numeric = None,
    gate_logits: Numeric = None,
    validate_args: bool | None = None,
) -> ZeroInflatedDistribution:
    """`mean` is that of the counts before zeros are added."""
    base = NegativeBinomial2(mean, concentration, validate_args=validate_args)
    return ZeroInflatedDistribution(
        base, gate=gate, gate_logits=gate_logits, validate_args=validate_args
    )
