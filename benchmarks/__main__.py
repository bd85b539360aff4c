"""Time Quincunx beside its peers and print the results as Markdown tables."""

import argparse
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from benchmarks import plan
from benchmarks.posteriors import GROUPS, POSTERIORS
from benchmarks.processes import WorkerError, fit_in_new_process, warm_caches
from benchmarks.report import Results, render
from benchmarks.scores import Score, load_reference, microseconds_per_step, score


def main() -> int:
    options = _parse_arguments()
    chosen = (name for word in options.posteriors for name in GROUPS.get(word, [word]))
    results = Results(list(dict.fromkeys(chosen)))
    results.unchecked = [
        name for name in results.posteriors if load_reference(name, options.folder) is None
    ]
    with tempfile.TemporaryDirectory() as scratch:
        for engine in dict.fromkeys(options.engines):
            _run_engine(engine, options, Path(scratch), results)
    print(render(results))
    return 1 if results.problems else 0


def _run_engine(engine: str, options: argparse.Namespace, scratch: Path, results: Results) -> None:
    try:
        warm_caches(engine, scratch)
    except WorkerError as error:
        _progress(str(error))
        results.problems.append(f"{engine} did not start.")
        return
    for posterior in results.posteriors:
        if settings := plan.settings_to_run(posterior, engine, everything=options.all):
            start = perf_counter()
            try:
                _measure(engine, posterior, settings, options.folder, scratch, results)
            except WorkerError as error:
                _progress(str(error))
                results.problems.append(f"{engine} did not finish {posterior}.")
            _progress(f"{engine} on {posterior}: {perf_counter() - start:.0f} s")


def _measure(
    engine: str,
    posterior: str,
    settings: tuple[str, ...],
    folder: Path,
    scratch: Path,
    results: Results,
) -> None:
    start_up, fits_by_setting = fit_in_new_process(engine, posterior, settings, folder, scratch)
    if settings[0] != plan.CUT_SHORT:
        results.start_up.setdefault(engine, {})[posterior] = start_up
    for setting, fits in fits_by_setting.items():
        if setting == plan.CUT_SHORT:
            results.scores[engine, "diagonal", posterior] = Score(microseconds_per_step(fits))
            continue
        figures = score(posterior, fits, load_reference(posterior, folder))
        results.scores[engine, setting, posterior] = figures
        if figures.mismatch:
            results.problems.append(f"{engine} {setting} on {posterior}: {figures.mismatch}")


def _progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("folder", type=Path, help="a clone of posteriordb")
    for option, choices in (
        ("--posteriors", (*GROUPS, *POSTERIORS)),
        ("--engines", (*plan.SETTINGS,)),
    ):
        parser.add_argument(
            option,
            nargs="+",
            choices=choices,
            default=choices,
            metavar="NAME",
            help=f"any of {', '.join(choices)} (default: all)",
        )
    parser.add_argument(
        "--all", action="store_true", help="also run the peers' settings known to be far behind"
    )
    options = parser.parse_args()
    if not (options.folder / "posterior_database").is_dir():
        parser.error(f"{options.folder} is not a clone of posteriordb: no posterior_database in it")
    return options


if __name__ == "__main__":
    sys.exit(main())
