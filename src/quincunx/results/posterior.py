"""The result of a fit."""

import os
import textwrap
from collections.abc import Callable, Hashable, Iterator, KeysView, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from quincunx.density.flat import FlatModel
from quincunx.errors import QuincunxError
from quincunx.mcmc.settings import Goal, require_integer
from quincunx.results.problems import find_problems
from quincunx.results.rows import Labels, Rows
from quincunx.results.summary import Summary, overview, summarise
from quincunx.results.tables import Cells, as_html, as_text
from quincunx.tracebacks import entry_point
from quincunx.wording import quoted, suggestion

if TYPE_CHECKING:
    from xarray import DataTree

    from quincunx.results.export.schema import Draws, Evidence

PathLike = str | os.PathLike[str]
Names = str | Sequence[str] | None
Method = Literal["nuts", "pathfinder", "advi", "laplace"]

_MOST_ROWS = 60
_USUAL_PROB = 0.9
_APPROXIMATIONS = {"pathfinder": "Pathfinder", "advi": "ADVI", "laplace": "a Laplace approximation"}


class UnknownSiteError(QuincunxError, KeyError):
    """A posterior was asked for a site that it does not have."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes.


def remarks_on_gaps(missing: Mapping[str, int]) -> list[str]:
    gaps = [f"{count:,} of {name}" for name, count in missing.items() if count]
    return [f"Missing observations were left out: {', '.join(gaps)}."] if gaps else []


class Posterior:
    """Draws by site name, as NumPy arrays of shape (chain, draw, ...).

    `stats` holds the sampler's record of each draw, under ArviZ's names. Each chain spent `warmup`
    trajectories on tuning, and then `thin` on each draw. `rejections` says where and why proposals
    had no density. `fallback_reason` says why `backend` is not the native one, if that was wanted.
    `device` is the kind that it ran on. With `superchains`, neighbouring chains shared so many
    starts, and R-hat is nested.
    `pareto_k` judges an approximation. `notes` are further problems, in plain words. `omitted`
    names the latent sites that were not stored. `flat` is the model that was fitted, which
    neither a file nor a pickle keeps.
    """

    def __init__(
        self,
        draws: Mapping[str, NDArray[Any]],
        stats: Mapping[str, NDArray[Any]],
        *,
        backend: str,
        labels: Labels,
        gradient_evaluations: int,
        warmup: int = 0,
        thin: int = 1,
        rejections: Sequence[str] = (),
        fallback_reason: str | None = None,
        device: str = "cpu",
        superchains: int | None = None,
        method: Method = "nuts",
        pareto_k: float | None = None,
        interrupted: bool = False,
        notes: Sequence[str] = (),
        omitted: Sequence[str] = (),
        flat: FlatModel | None = None,
        extender: "Callable[[Goal, bool | None], Posterior] | None" = None,
    ) -> None:
        self.draws = draws
        self.stats = stats
        self.backend = backend
        self.labels = labels
        self.gradient_evaluations = gradient_evaluations
        self.warmup = warmup
        self.thin = thin
        self.rejections = list(rejections)
        self.fallback_reason = fallback_reason
        self.device = device
        self.superchains = superchains
        self.method = method
        self.pareto_k = pareto_k
        self.interrupted = interrupted
        self.notes = tuple(notes)
        self.omitted = tuple(omitted)
        self.flat = flat
        self._extender = extender
        self.missing: Mapping[str, int] = {} if flat is None else flat.missing
        self.categories: Mapping[str, Sequence[Hashable]] = {} if flat is None else flat.categories
        self.observed = () if flat is None else tuple(flat.terms.observed)
        self.stored_evidence: Evidence | None = None  # Which a loaded fit has in place of `flat`.
        moved = draws if flat is None else [x.name for x in flat.pieces if x.name in draws]
        self.parameters = tuple(moved or draws)  # The sites that the rest follow from.
        self._summaries: dict[float, Summary] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "flat": None, "_extender": None}

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name in self.draws:
            return self.draws[name]
        if name in self.stats:
            hint = f" It is a sampler statistic: use stats[{name!r}]."
        elif name in self.omitted:
            hint = " It was not among the sites to store."
        else:
            hint = suggestion(name, self.draws)
        raise UnknownSiteError(
            f"There are no draws of {name!r}.{hint} The latent and deterministic sites are: "
            f"{quoted(self.draws)}."
        )

    def __contains__(self, name: object) -> bool:
        return name in self.draws

    def __iter__(self) -> Iterator[str]:
        return iter(self.draws)

    def keys(self) -> KeysView[str]:
        """The names of the stored sites."""
        return self.draws.keys()

    def summary(self, *, prob: float = _USUAL_PROB) -> Summary:
        """Each scalar's mean, sd, central interval of probability `prob`, R-hat and ESS."""
        if not 0.0 < prob < 1.0:
            raise QuincunxError(f"prob must be between 0 and 1, but it is {prob}.")
        if prob not in self._summaries:
            self._summaries[prob] = summarise(self._rows, prob, self.is_of_chains, self.superchains)
        return self._summaries[prob]

    def problems(self) -> list[str]:
        """Every reason found to distrust the draws, in plain words. Empty if there is none."""
        return list(self._problems)

    @entry_point
    def to_arviz(
        self,
        *,
        prior: "Draws | None" = None,
        posterior_predictive: "Draws | None" = None,
        log_likelihood: bool | None = None,
    ) -> "DataTree":
        """The fit in ArviZ's schema, with plates as dimensions and their labels as coordinates.

        Args:
            prior: A result of `predict` without a fit.
            posterior_predictive: A result of `predict` with this fit.
            log_likelihood: Whether to include each observation's, which `loo` needs. By default
                it is included if it can be computed.
        """
        from quincunx.results.export.groups import as_tree
        from quincunx.results.export.schema import arrange, evidence_of

        evidence = evidence_of(self, log_likelihood)
        return as_tree(arrange(self, evidence, prior, posterior_predictive))

    @entry_point
    def save(self, path: PathLike, *, log_likelihood: bool | None = None) -> None:
        """Write a netCDF file for `load` or xarray. `log_likelihood` is as for `to_arviz`."""
        from quincunx.results.export import storage

        storage.save(self, path, log_likelihood=log_likelihood)

    def plot_trace(self, sites: Names = None, *, most: int = 10, **options: Any) -> Any:
        """Each chain's density and path, by ArviZ's `plot_trace_dist`, which takes the options.

        `sites` names sites or rows of the summary. Of these `most` are drawn, problems first.
        """
        from quincunx.results.export import plots

        return plots.plot_trace(self, sites, most, options)

    def plot_pair(self, sites: Names = None, *, most: int = 5, **options: Any) -> Any:
        """Draws and divergences by ArviZ's `plot_pair`. The arguments are as for `plot_trace`."""
        from quincunx.results.export import plots

        return plots.plot_pair(self, sites, most, options)

    def plot_ppc(
        self, predictions: "Draws | None" = None, *, sites: Names = None, **options: Any
    ) -> Any:
        """The observed data beside replicates: a result of `predict`, or by default new ones."""
        from quincunx.results.export import plots

        return plots.plot_ppc(self, predictions, sites, options)

    @entry_point
    def extend(
        self,
        draws: int | None = None,
        *,
        target_ess: float | None = None,
        max_draws: int | None = None,
        progress: bool | None = None,
    ) -> "Posterior":
        """A new fit, whose chains go on for `draws` more, and then to any target as in `mcmc`."""
        if self._extender is None:
            raise QuincunxError(
                "Only the fit that mcmc returned has the chains' state to go on from. To lengthen "
                "a run in another process, give it a checkpoint and call it again with more draws."
            )
        if draws is not None:
            require_integer("draws", draws, 1)
        elif target_ess is None:
            raise QuincunxError("Say how far to extend the fit, with draws or target_ess.")
        return self._extender(Goal(self.size[1] + int(draws or 0), target_ess, max_draws), progress)

    def __str__(self) -> str:
        paragraphs = [textwrap.fill(note, 100, break_on_hyphens=False) for note in self._remarks]
        return "\n\n".join([self._heading, as_text(self._overview), *paragraphs])

    def __repr__(self) -> str:
        return f"<Posterior of {', '.join(self.draws)}: {self._heading}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Notebooks show the summary, while `repr` stays free of computation."""
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return as_html(self._overview, [self._heading], self._remarks)

    @property
    def size(self) -> tuple[int, int]:
        """The numbers of chains, and of draws in each."""
        chains, draws = next((values.shape[:2] for values in self.draws.values()), (0, 0))
        return chains, draws

    @property
    def is_of_chains(self) -> bool:
        """Whether the draws are from Markov chains, without which R-hat and ESS mean nothing."""
        return self.method == "nuts"

    @property
    def _rows(self) -> Rows:
        return Rows(self.draws, self.labels)

    @cached_property
    def _problems(self) -> tuple[str, ...]:
        return tuple(find_problems(self))

    @cached_property
    def _overview(self) -> Cells:
        return overview(self._rows, _USUAL_PROB, self.is_of_chains, _MOST_ROWS, self.superchains)

    @property
    def _heading(self) -> str:
        chains, draws = self.size
        if self.is_of_chains:
            size = f"{_count(chains, 'chain')} of {_count(draws, 'draw')}"
        else:
            size = f"{_count(chains * draws, 'draw')} from {_APPROXIMATIONS[self.method]}"
        judged = "" if self.pareto_k is None else f", with Pareto k {self.pareto_k:.2f}"
        stopped = ", interrupted" if self.interrupted else ""
        device = "" if self.device == "cpu" else f" ({self.device})"
        return f"{size} on the {self.backend} back end{device}{judged}{stopped}"

    @property
    def _remarks(self) -> list[str]:
        """What follows the table."""
        remarks = []
        if (rows := len(self._rows)) > _MOST_ROWS:
            remarks.append(f"print(fit.summary()) shows all {rows:,} rows.")
        remarks += remarks_on_gaps(self.missing)
        if self.superchains:
            remarks.append(f"R-hat is nested: it compares {self.superchains} superchains.")
        if self.omitted:
            remarks.append(f"Not stored, and so not checked: {', '.join(self.omitted)}.")
        remarks += self._problems
        if self.fallback_reason is not None:
            remarks.append(f"This ran on XLA, not on the native back end: {self.fallback_reason}")
        return remarks


@entry_point
def load(path: PathLike) -> Posterior:
    """Read a fit that `Posterior.save` wrote, in this release or any earlier one."""
    from quincunx.results.export import storage

    return storage.load(path)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
