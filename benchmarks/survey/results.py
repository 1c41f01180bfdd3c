"""What a survey found, as rows of the table and as a file."""

import json
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks import table
from benchmarks.survey.cases import Case

FLOOR = 0.7


class Result(NamedTuple):
    case: Case
    ours: float
    peer: str
    theirs: float

    @property
    def ratio(self):
        return self.theirs / self.ours


def result_of(case, ours, peers):
    peer = min(peers, key=peers.get)
    return Result(case, min(ours.values()), peer, peers[peer])


def title(case):
    sizes = " ".join(f"{letter}={size}" for letter, size in case.sizes.items())
    kind = "/".join(case.layouts) if set(case.layouts) != {"dense"} else case.kind
    return f"{case.interface}: {case.program}, {case.dtype}, {kind}, {sizes}"


def row(result, floor):
    return table.comparison(title(result.case), result.ours, result.peer, result.theirs, floor)


def summary(name, results):
    ours, theirs = (geometric_mean(each[k] for each in results) for k in (1, 3))
    under = sum(each.ratio < FLOOR for each in results)
    measure = f"{name}, geometric mean of {len(results)}, with {under} under {FLOOR}x"
    return table.comparison(measure, ours, "the fastest", theirs)


def load(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return [Result(Case(*case), *rest) for case, *rest in map(json.loads, lines)]


def save(path, results):
    path.write_text("".join(f"{json.dumps(each)}\n" for each in results))
