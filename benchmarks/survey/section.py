"""Runs a survey, and ranks its cases with the worst first."""

import os
import shutil
import sys

import lanewise as lw
from benchmarks.survey import chart, interfaces, results, workers
from benchmarks.survey.interfaces import INTERFACES


def _can_run(name):
    if name == "wasm":
        return bool(shutil.which("node"))
    return INTERFACES[name].device in lw.available_places()


def measure(seed=0, only=None, record=None, svg=None):
    if unknown := set(only or ()) - set(INTERFACES):
        sys.exit(f"There is no interface {unknown.pop()!r}. Choose from {', '.join(INTERFACES)}.")
    names = only or list(filter(_can_run, INTERFACES))
    cases = [case for name in names for case in interfaces.draw(seed, name)]
    found, failed = [], []
    processes = max(len(os.sched_getaffinity(0)) - 1, 1)
    for case, outcome in workers.measured(cases, interfaces.prepare, processes):
        if isinstance(outcome, str):
            failed.append(f"{results.title(case)}: {outcome}")
        else:
            found.append(results.result_of(case, *outcome))
            print(f"{found[-1].ratio:6.2f}x  {results.title(case)}", file=sys.stderr, flush=True)
    if record:
        found += (each for each in results.load(record) if each.case.interface not in names)
        results.save(record, found)
    for each in sorted(found, key=lambda each: each.ratio):
        on_gpu = INTERFACES[each.case.interface].device == "cuda"
        yield results.row(each, results.FLOOR if on_gpu else None)
    groups = {name: [each for each in found if each.case.interface == name] for name in INTERFACES}
    groups = {name: own for name, own in groups.items() if own}
    yield from (results.summary(name, own) for name, own in groups.items())
    if svg:
        svg.write_text(chart.svg(groups))
    if failed:
        sys.exit("\n".join(["These cases failed:", *failed]))
