"""Taking a run as far as the user wants, or until Ctrl-C, and making a `Posterior` of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from quincunx.api.arguments import check_progress
from quincunx.api.devices import Plan
from quincunx.api.interrupts import remembering_ctrl_c
from quincunx.api.launching import as_points
from quincunx.compiler.routines import without_own_threads
from quincunx.density.flat import FlatModel
from quincunx.density.log_density import CompiledDensity
from quincunx.density.rejections import explain_rejections
from quincunx.errors import QuincunxError
from quincunx.mcmc.keeping import Kept
from quincunx.mcmc.progress import progress_bar
from quincunx.mcmc.runners import Report, Runner
from quincunx.mcmc.settings import Goal
from quincunx.memory import in_units, require_memory
from quincunx.results.diagnostics import least_ess
from quincunx.results.nested import least_nested_ess
from quincunx.results.posterior import Posterior
from quincunx.results.problems import warn_of_problems
from quincunx.results.rows import Rows

_SPARE = 1.1  # An estimate of ESS is noisy, and falling just short would take another round.
_LEAST_GROWTH, _MOST_GROWTH = 1.2, 4.0


@dataclass(frozen=True)
class Sampling:
    flat: FlatModel
    plan: Plan
    run: Runner

    def reach(
        self, goal: Goal, progress: bool | None, after_turn: Report = lambda: None
    ) -> Posterior:
        """Ctrl-C gives the draws that every chain has finished. It is raised if there are none."""
        run = self.run
        try:
            draws, notes = self._sample(goal, progress, after_turn)
            points = [
                as_points(self.plan.compiled, x) for chain in run.kept.rejected for x in chain
            ]
            fit = self.posterior(draws, notes=notes)
            fit.rejections = explain_rejections(self.flat, points, self.plan.compiled)
            warn_of_problems(fit)
        except KeyboardInterrupt:
            if not (draws := run.draws_finished):
                raise
            warn_of_problems(fit := self.posterior(draws, interrupted=True))
        return fit

    def extend(self, goal: Goal, progress: bool | None) -> Posterior:
        check_progress(progress)
        self._require_room(goal.draws)
        with without_own_threads():
            return replace(self, run=self.run.fork()).reach(goal, progress)

    def posterior(
        self, draws: int, *, interrupted: bool = False, notes: Sequence[str] = ()
    ) -> Posterior:
        """Of the first draws of each chain."""
        run, sites = self.run, self.run.kept.first_sites(draws)
        return Posterior(
            sites,
            run.kept.first_statistics(draws),
            warmup=run.schedule.warmup,
            thin=run.schedule.thin,
            backend=self.plan.compiled.backend,
            labels={name: self.flat.labels[name] for name in sites},
            gradient_evaluations=run.gradient_evaluations,
            fallback_reason=self.plan.fallback_reason,
            device=self.plan.device,
            superchains=run.options.superchains,
            interrupted=interrupted,
            notes=notes,
            omitted=[name for name in self.flat.latent_names if name not in sites],
            flat=self.flat,
            extender=self.extend,
        )

    def _sample(
        self, goal: Goal, progress: bool | None, after_turn: Report
    ) -> tuple[int, list[str]]:
        """Return how many draws that took, and why they fall short of any target."""
        run = self.run

        def total(draws: int) -> int:
            return max(run.options.chains * run.schedule.length(draws), run.trajectories)

        def report(draws: int) -> None:
            remind_of_ctrl_c()
            show(run.trajectories, total(draws))
            after_turn()

        with (
            remembering_ctrl_c() as remind_of_ctrl_c,
            progress_bar(total(goal.draws), progress, start=run.trajectories) as show,
        ):
            return self._in_rounds(goal, report)

    def _in_rounds(self, goal: Goal, report: Callable[[int], None]) -> tuple[int, list[str]]:
        draws = goal.draws
        while True:
            self.run.advance_to(draws, partial(report, draws))
            if goal.target_ess is None:
                return draws, []
            ess = self._least_ess(draws)
            if ess >= goal.target_ess:
                return draws, []
            shortfall = (
                f"The least effective sample size is {ess:,.0f}, short of the target of "
                f"{goal.target_ess:,.0f}."
            )
            if draws >= goal.most_draws:
                return draws, [f"{shortfall} The run stopped at max_draws={draws:,}."]
            growth = _SPARE * goal.target_ess / ess if ess > 0.0 else _MOST_GROWTH
            growth = min(max(growth, _LEAST_GROWTH), _MOST_GROWTH)
            more = min(math.ceil(growth * draws), goal.most_draws)
            try:
                self._require_room(more)
            except QuincunxError as refusal:
                return draws, [f"{shortfall} {refusal}"]
            draws = more

    def _least_ess(self, draws: int) -> float:
        sites, superchains = self.run.kept.first_sites(draws), self.run.options.superchains
        return least_nested_ess(Rows(sites, {}), superchains) if superchains else least_ess(sites)

    def _require_room(self, draws: int) -> None:
        names, thin = tuple(self.run.kept.sites), self.run.schedule.thin
        require_room(self.plan.compiled, names, self.run.options.chains, draws, thin)


def require_room(
    compiled: CompiledDensity, names: tuple[str, ...], chains: int, draws: int, thin: int
) -> None:
    sizes = {name: x.nbytes for name, x in compiled.empty_sites(names=names).items()}
    largest, count = max(sizes, key=sizes.__getitem__), chains * draws
    require_memory(
        count * (sum(sizes.values()) + Kept.bytes_per_draw(thin)),
        f"{draws:,} draws from each of {chains:,} chains",
        f"The largest site, {largest!r}, takes {in_units(count * sizes[largest])} of that. Name "
        "the sites to store with sites=[...], or take fewer draws and raise thin.",
    )
