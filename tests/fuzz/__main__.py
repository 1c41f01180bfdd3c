"""Compare random programs with plain Python and NumPy: `python -m tests.fuzz --seconds 600`."""

import argparse
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import lanewise as lw
from tests.fuzz import campaign
from tests.fuzz.campaign import KINDS, Result, Trial

SIMULATED = ["sim:sm_90a", "sim:sm_80", "sim:gfx942", "sim:gfx1201"]


def seeds(text):
    first, colon, last = text.partition(":")
    return range(int(first or 0), int(last or sys.maxsize) if colon else int(first) + 1)


def trials(options):
    for seed in options.seeds:
        for position, kind in enumerate(options.kinds):
            # A kind that is named several times takes that many seeds for each one.
            repeats, earlier = options.kinds.count(kind), options.kinds[:position].count(kind)
            turn = (seed + position) % len(options.places)
            for place in [options.places[turn]] if options.spread else options.places:
                yield Trial(kind, seed * repeats + earlier, place)


def recorded(log):
    lines = log.read_text().splitlines() if log and log.exists() else []
    return [Result(Trial(*trial), *rest) for trial, *rest in map(json.loads, lines)]


def parser():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=seeds, default="0:", help="N, or FIRST:LAST, where LAST may be left out")
    add("--kinds", nargs="+", choices=KINDS, default=KINDS, help="repeat one to run more of it")
    add("--places", nargs="+", help="also built:CHIP to simulate and assemble, or ptx:CHIP")
    add("--spread", action="store_true", help="run each program on one of the places, in turn")
    add("--processes", type=int, default=os.cpu_count())
    add("--seconds", type=float, default=60, help="when to stop")
    add("--patience", type=float, default=50, help="the seconds after which a program has hung")
    add("--log", type=Path, help="a file to add the results to; the table then counts all of it")
    return parser


def main():
    options = parser().parse_args()
    options.places = options.places or [*lw.available_places(), "wasm", *SIMULATED]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results, status = recorded(options.log), 0
    with tempfile.TemporaryDirectory() as cache, open(options.log or os.devnull, "a", 1) as log:
        os.environ["LANEWISE_CACHE_DIR"] = cache
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        limits = options.processes, options.seconds, options.patience
        try:
            for result in campaign.run(trials(options), *limits):
                results.append(result)
                print(json.dumps(result), file=log)
                if result.is_bad:
                    status = 1
                    print(f"{result.outcome}: {result.trial.command}\n{result.details}", flush=True)
        except KeyboardInterrupt:
            print("Interrupted.")
        print(campaign.summary(results), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
