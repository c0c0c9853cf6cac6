"""Cut the power in each scenario, fail each of its system calls, and take out each sync. It needs strace."""

import logging
import random
import sys
from collections import Counter, defaultdict
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from itertools import chain
from multiprocessing import get_context

import click

from benchmarks.power_cuts.runs import recording
from benchmarks.power_cuts.scenarios import SCENARIOS
from benchmarks.power_cuts.trials import Outcome, cut_power, fail_call, faults_at_syncs, list_faults, take_out_syncs

_MIN_STATES_PER_DRAW, _MAX_STATES_PER_DRAW = 20, 250
_RESULTS = ("refused", "succeeded", "not reached")


def _cut_power(pool: Executor, names: list[str], states: int, seed: int) -> dict[str, Outcome]:
    """Draw states of every scenario, with one seed after another, until there are enough or no new one turns up."""
    outcomes: dict[str, Outcome] = defaultdict(Outcome)
    found = 0
    while found < states:
        share = min(_MAX_STATES_PER_DRAW, max(_MIN_STATES_PER_DRAW, -((found - states) // len(names))))
        trial = partial(cut_power, count=share, seed=seed, plain=not outcomes)
        for name, outcome in zip(names, pool.map(trial, names), strict=True):
            outcomes[name].add(outcome)
        before, found = found, sum(len(outcome.states) for outcome in outcomes.values())
        if found == before:
            break
        seed += 1
    return outcomes


def _fail_calls(pool: Executor, name: str, limit: int | None, seed: int) -> Outcome:
    if limit == 0:
        return Outcome()
    faults, total = pool.submit(list_faults, name).result(), Outcome()
    if limit is not None:
        faults = random.Random(f"{name} {seed}").sample(faults, min(limit, len(faults)))
    for outcome in pool.map(partial(fail_call, name), faults):
        total.add(outcome)
    return total


def _is_wanted(found: dict[str, str | None], place: str) -> bool:
    return place not in found or place in _unexplained(found)


def _unexplained(found: dict[str, str | None]) -> list[str]:
    """Return the syncs that are needless, or that lack a scenario. But caches may sync just to tidy up sooner."""
    return [place for place, problem in found.items() if not problem and "drop_outdated" not in place]


def _first_failures_without_syncs(names: list[str]) -> dict[str, str | None]:
    """Take out each sync until something fails. Some matter only after another sync has failed."""
    found: dict[str, str | None] = {}
    plain = ((name, None) for name in names)
    failed = ((name, fault) for name in names for fault in faults_at_syncs(name, "EIO"))
    for name, fault in chain(plain, failed):
        if fault and not _unexplained(found):
            break
        for place, problem in take_out_syncs(name, fault, partial(_is_wanted, found)).items():
            found[place] = problem and f"{name}{', after a failed sync' if fault else ''}: {problem.partition('. ')[0]}"
    return found


@click.command(help=__doc__)
@click.option("--states", default=10_000, show_default=True, help="Distinct crash states to check, at least.")
@click.option("--faults", type=int, help="Failed calls and kills to try in each scenario.  [default: all]")
@click.option("--syncs/--no-syncs", default=True, show_default=True, help="Take out each sync in turn.")
@click.option("--scenario", "names", multiple=True, type=click.Choice(list(SCENARIOS)), help="[default: all]")
@click.option("--seed", default=0, show_default=True, help="The first run's seed.")
def main(states: int, faults: int | None, syncs: bool, names: tuple[str, ...], seed: int) -> None:
    logging.getLogger("eventstore").addHandler(logging.NullHandler())
    chosen, totals = list(names or SCENARIOS), Counter[str]()
    columns = ("crash states", *_RESULTS, "failures")
    for name in chosen if states else ():  # The workers are forked after this, so they all draw from the same runs.
        recording(name)
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        failures_without_syncs = pool.submit(_first_failures_without_syncs, chosen if syncs else [])
        cuts = _cut_power(pool, chosen, states, seed)
        click.echo(f"| Scenario | {' | '.join(map(str.capitalize, columns))} |\n|---|{'---|' * len(columns)}")
        for name in chosen:
            (outcome := cuts[name]).add(_fail_calls(pool, name, faults, seed))
            row = outcome.results + Counter({"crash states": len(outcome.states), "failures": len(outcome.problems)})
            totals += row
            click.echo(f"| {name} | {' | '.join(str(row[column]) for column in columns)} |")
            for problem in outcome.problems:
                click.echo(problem, err=True)
        click.echo(f"| All | {' | '.join(str(totals[column]) for column in columns)} |")
    without = failures_without_syncs.result()
    if without:
        click.echo("\n| Sync taken out | First failure |\n|---|---|")
    for place, problem in sorted(without.items()):
        click.echo(f"| {place} | {problem or 'None'} |")
    falls_short = totals["crash states"] < states or _unexplained(without)
    sys.exit(1 if totals["failures"] or (not names and falls_short) else 0)


if __name__ == "__main__":
    main()
