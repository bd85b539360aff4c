"""Time Quincunx beside its peers and print the results as Markdown tables."""

import argparse
import sys
import tempfile
from contextlib import suppress
from itertools import product
from pathlib import Path
from time import perf_counter

from benchmarks import plan, record
from benchmarks.posteriors import GROUPS, POSTERIORS
from benchmarks.processes import WorkerError, fit_in_new_process
from benchmarks.record import FAILED, OUT_OF_TIME, Entry
from benchmarks.report import find_problems, render
from benchmarks.scores import score


def main() -> int:
    options = _parse_arguments()
    chosen = (name for word in options.posteriors for name in GROUPS.get(word, [word]))
    entries = record.load(options.record) if options.record and options.record.exists() else []
    with tempfile.TemporaryDirectory() as scratch, suppress(KeyboardInterrupt):
        # The engines take turns on each posterior, so a drift in the machine's speed cancels.
        for posterior, engine in product(dict.fromkeys(chosen), dict.fromkeys(options.engines)):
            others = [x for x in entries if (x.posterior, x.engine) != (posterior, engine)]
            settings = plan.settings_to_run(posterior, engine, everything=options.all)
            entries = others + _measure(engine, posterior, settings, options, Path(scratch))
            if options.record:
                record.save(entries, options.record)
    problems = find_problems(entries, options.folder)
    print(render(entries, problems))
    return 1 if problems else 0


def _measure(
    engine: str,
    posterior: str,
    settings: tuple[str, ...],
    options: argparse.Namespace,
    scratch: Path,
) -> list[Entry]:
    if not settings:
        return []
    start = perf_counter()
    try:
        outcome = fit_in_new_process(
            engine, posterior, settings, options.folder, scratch, options.time_limit
        )
    except WorkerError as error:
        print(f"{engine} on {posterior}:\n{error}", file=sys.stderr)
        return [Entry(engine, setting, posterior, excuse=FAILED) for setting in settings]
    ending = f", {OUT_OF_TIME}" if outcome.is_out_of_time else ""
    print(f"{engine} on {posterior}: {perf_counter() - start:.0f} s{ending}", file=sys.stderr)
    # If none was begun, compiling alone took too long.
    begun = outcome.fits or {setting: [] for setting in settings}
    entries = [
        Entry(engine, setting, posterior, score=score(posterior, fits))
        if fits
        else Entry(engine, setting, posterior, excuse=OUT_OF_TIME)
        for setting, fits in begun.items()
    ]
    # A slow setting must not keep the next from its turn.
    return entries + _measure(engine, posterior, settings[len(begun) :], options, scratch)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("folder", type=Path, help="a clone of posteriordb")
    for option, choices in (
        ("--posteriors", (*GROUPS, *POSTERIORS)),
        ("--engines", (*plan.SETTINGS,)),
    ):
        parser.add_argument(
            option,
            nargs="*",
            choices=choices,
            default=choices,
            metavar="NAME",
            help=f"any of {', '.join(choices)} (default: all)",
        )
    parser.add_argument(
        "--all", action="store_true", help="also run the peers' settings known to be far behind"
    )
    parser.add_argument(
        "--time-limit",
        type=float,
        default=plan.TIME_LIMIT,
        metavar="SECONDS",
        help="for one engine on one posterior, compiling included (default: %(default)s)",
    )
    parser.add_argument(
        "--record",
        type=Path,
        metavar="FILE",
        help="keep the figures in this file as they come, along with those that it has already",
    )
    options = parser.parse_args()
    if not (options.folder / "posterior_database").is_dir():
        parser.error(f"{options.folder} is not a clone of posteriordb: no posterior_database in it")
    return options


if __name__ == "__main__":
    sys.exit(main())
