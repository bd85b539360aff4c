"""The terms that a draw adds to the density, given the evidence that reached it."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from quincunx.model.custom.evidence import Claim, Evidence, Span, both, joined
from quincunx.model.custom.facts import Kind
from quincunx.model.custom.ledger import Aim, Ledger
from quincunx.model.custom.lossy import whole_ends
from quincunx.model.custom.nodes import Draw, Refusal, ancestry
from quincunx.model.custom.smooth import domain_reason, refuse_beyond_domain
from quincunx.probability import constraints
from quincunx.probability.arrays import Numeric, gated, is_traced
from quincunx.probability.combinators.intervals import just_below, log_interval
from quincunx.probability.combinators.supports import has_atoms
from quincunx.probability.distribution import Distribution
from quincunx.probability.validation import errors_at
from quincunx.probability.wrappers import (
    MaskedDistribution,
    unreshaped,
)


def score_draw(ledger: Ledger, draw: Draw, claim: Claim) -> None:
    """Elements that the claim leaves out affect nothing that was observed, so add nothing."""
    declared = _distribution_of(ledger, draw)
    distribution = _elementwise(declared, draw)
    if len(unused := np.setdiff1d(np.arange(draw.size), claim.indices)):
        claim = joined([claim, Claim(draw, unused, Evidence(0.0, active=False))])
    _refuse_unsuitable(claim, distribution, ledger.facts[draw].kind)
    evidence = jax.tree.map(lambda x: x.reshape(draw.shape) if np.ndim(x) else x, claim.evidence)
    evidence = evidence._replace(value=jnp.broadcast_to(evidence.value, draw.shape))

    is_random = any(ledger.facts[x].worst_kind for x in draw.operands)
    matters = both(evidence.active, ledger.values.is_checked if is_random else True)
    with errors_at(draw.marker.place):
        for_density = evidence.is_certain and ledger.aim is not Aim.ZERO_MASSES
        valid = distribution.validated(matters, for_density=for_density)
    ends = constraints.bounds(constraints.without_independence(valid.support))
    refuse_beyond_domain(ledger, replace(claim, evidence=evidence), *ends)
    if evidence.is_exact is not False:
        _score_values(ledger, claim, valid, evidence)
    if evidence.span is not None:
        try:
            _score_spans(ledger, claim, valid, evidence.span, evidence.is_spanned)
        except NotImplementedError:
            reason = f"{draw.origin} is censored or binned, but its {valid.family} has no CDF"
            raise Refusal(reason) from None
    if ledger.aim is Aim.COORDINATES and evidence.is_certain and not has_atoms(valid.support):
        ledger.tally.coordinates[draw.serial] = declared._bijection.inv(evidence.value)


def _distribution_of(ledger: Ledger, draw: Draw) -> Distribution:
    values = ledger.values
    if not all(map(values.is_known, draw.operands)):
        sources = ancestry(draw.operands, values.is_known)
        hidden = [x for x in sources if not values.is_known(x)]
        blamed = next((x for x in hidden if isinstance(x, Draw)), None)
        source = "an earlier draw" if blamed is None else blamed.origin
        raise Refusal(
            f"a parameter of {draw.origin} depends on {source}, whose exact value the result "
            "does not reveal"
        )
    return draw.marker.distribution([jnp.asarray(values.whole(x)) for x in draw.operands])


def _elementwise(distribution: Distribution, draw: Draw) -> Distribution:
    """With the smallest events that are independent."""
    distribution = unreshaped(distribution)
    if isinstance(distribution, MaskedDistribution):
        raise Refusal(f"{draw.origin} is masked, which simulation takes no account of")
    return distribution


def _refuse_unsuitable(claim: Claim, distribution: Distribution, kind: int) -> None:
    draw, evidence, family = claim.node, claim.evidence, distribution.family
    if distribution.event_dim and (evidence.span is not None or np.ndim(evidence.active)):
        raise Refusal(f"the result reveals only part of the {family} at {draw.origin}")
    if kind == Kind.IRREGULAR and (claim.arithmetic is not None):
        raise Refusal(
            f"the Jacobian of {claim.arithmetic.origin} does not apply to the {family} at "
            f"{draw.origin}, which has point masses or lies on a surface"
        )
    if claim.excludes_reals and constraints.is_unconstrained(distribution.support):
        raise Refusal(domain_reason(claim))


def _score_values(ledger: Ledger, claim: Claim, valid: Distribution, evidence: Evidence) -> None:
    support, value, where = valid.support, evidence.value, evidence.is_exact
    if isinstance(support, constraints.Interval) and claim.arithmetic is not None:
        for end in jax.lax.stop_gradient(constraints.bounds(support)):
            is_just_past = evidence.equals(end) & ~support.check(value)
            value = jnp.where(is_just_past, end, value)
    if where is not None:
        value, valid = valid._keep(where, value), valid._gated(where)
    terms = valid._spoilt(valid._score(value))

    if support.is_discrete and ledger.aim is Aim.ZERO_MASSES:
        ledger.rule_out(terms == -math.inf, where)
    elif not constraints.is_unconstrained(support):
        is_outside = ~support.check(value)
        if is_traced(support):  # Invalid bounds are an error, and do not make a value impossible.
            is_outside = valid._spoilt(jnp.where(is_outside, 1.0, 0.0)) > 0
        is_a_number = ~jnp.isnan(value).any(tuple(range(-valid.event_dim, 0)))
        ledger.rule_out(is_outside & is_a_number, where)
    ledger.add(_only(where, terms))
    if not support.is_discrete and claim.arithmetic is not None:
        log_jacobian = jnp.broadcast_to(evidence.log_jacobian, value.shape)
        if claim.image_limit is not None:  # Nothing maps to the edge of an image.
            ledger.rule_out(jnp.isinf(evidence.value) | (log_jacobian == -math.inf), where)
        ledger.add(_only(where, log_jacobian))


def _score_spans(
    ledger: Ledger, claim: Claim, valid: Distribution, span: Span, where: Numeric
) -> None:
    if valid.support.is_discrete:
        first, high = whole_ends(span)
        low = first - 1
    else:
        low, high = span.low, span.high
        if has_atoms(valid.support):
            low = jnp.where(span.has_low, just_below(valid, low), low)
            high = jnp.where(span.has_high, high, just_below(valid, high))
    low, high = (jnp.broadcast_to(gated(where, end), claim.node.shape) for end in (low, high))
    if where is not None:
        low, high = jnp.where(where, low, -math.inf), jnp.where(where, high, math.inf)
        valid = valid._gated(where)
    if claim.binning is None:  # One end is infinite, so one evaluation of the tails is enough.
        is_lower = low == -math.inf
        terms = jnp.where(is_lower, *valid._tails(jnp.where(is_lower, high, low)))
    else:
        terms = log_interval(valid, low, high)
    terms = valid._spoilt(terms)
    if valid.support.is_discrete and ledger.aim is Aim.ZERO_MASSES:
        ledger.rule_out(terms == -math.inf, where)
    ledger.add(_only(where, terms))


def _only(where: Numeric, terms: Numeric) -> Numeric:
    return terms if where is None else jnp.where(where, terms, 0.0)
