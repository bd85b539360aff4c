"""Looking inside a fit for what it used, and breaking it on purpose."""

from contextlib import ExitStack
from unittest import mock

import quincunx as qx
from quincunx.density.gibbs import sweep
from quincunx.density.latents import LOG_JACOBIAN
from quincunx.density.reduction import plans, reduce
from quincunx.density.terms import Terms
from quincunx.mcmc.reviews import Review


def watched_fit(uses, model, data, seed):
    """A default fit, which adds to a `Counter` each rewrite and adaptation that it used."""
    used = set()

    def watch(owner, name, describe):
        original = getattr(owner, name)

        def watched(*arguments):
            result = original(*arguments)
            used.update(filter(None, describe(result, *arguments)))
            return result

        patches.enter_context(mock.patch.object(owner, name, watched))

    with ExitStack() as patches:
        watch(plans, "_total", lambda _, term, at: [_of_term(term)])
        watch(reduce, "plans_for", lambda found, _: [len(found or ()) > 1 and "split by a mask"])
        watch(reduce, "lookup_on_grid", lambda found, _: [found and "grid"])
        watch(reduce, "logarithm_of", lambda found, _: [found and "log of exp"])
        watch(Review, "moves", lambda moves, *_: [moves and "rescue"])
        watch(Review, "reframe", lambda result, *_: _of_frame(result[1]))
        watch(sweep, "plan", lambda moves, *_: [type(move).__name__ for move in moves])
        fit = qx.mcmc(model, data, seed=seed, progress=False)
    most_steps = fit.thin * (2 ** (fit.stats["tree_depth"] + 1) - 1)
    signs = {
        "summed out": fit.flat.marginal.summed_out,
        "thinning": fit.thin > 1,
        "longer warm-up": fit.warmup > 250,
        "refined steps": (fit.stats["n_steps"] > most_steps).any(),
    }
    uses.update(used | {name for name, is_seen in signs.items() if is_seen})
    return fit


def fit_without_jacobian(site, model, data, seed, **options):
    """A fit whose density lacks the Jacobian of one site's transform."""
    terms_of = Terms._terms_of

    def faulty(self, at):
        terms = terms_of(self, at)
        if at.name == site:
            assert terms[1] is at.notes[LOG_JACOBIAN]
            terms[1] = 0.0 * terms[1]
        return terms

    with mock.patch.object(Terms, "_terms_of", faulty):
        return qx.mcmc(model, data, seed=seed, progress=False, **options)


def _of_term(term):
    return "squares" if isinstance(term.core, plans.Square) else "merged rows"


def _of_frame(frame):
    moved, (chosen, hierarchical) = frame.evidence.any(axis=0), frame.centring.roles
    return [
        (moved & hierarchical).any() and "recentring",
        (moved & chosen & ~hierarchical).any() and "lenses",
    ]
