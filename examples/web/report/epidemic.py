"""An SEIR model of an epidemic, with one period in which people have fewer contacts.

Each thread runs one whole epidemic. People are susceptible, exposed, infectious or recovered, and
each of those is a share of the population.
"""

import lanewise as lw
from lanewise import gpu

DAYS, STEPS_A_DAY = 360, 2
INCUBATION_DAYS, FIRST_CASES = 4.0, 1e-4


def first_day():
    return lw.float32(1 - FIRST_CASES), lw.float32(FIRST_CASES), lw.float32(0)


def next_day(state, day, r0, infectious_days, start, length, cut):
    susceptible, exposed, infectious = state
    restricted = min(max(min(day + 1, start + length) - max(day, start), 0), 1)
    contacts = r0 * (1 - cut * restricted)
    recovery = 1 / (infectious_days * STEPS_A_DAY)
    for _ in range(STEPS_A_DAY):
        infected = contacts * recovery * susceptible * infectious
        sickened = exposed * (1 / (INCUBATION_DAYS * STEPS_A_DAY))
        susceptible -= infected
        exposed += infected - sickened
        infectious += sickened - recovery * infectious
    return susceptible, exposed, infectious


@lw.kernel
def curves(
    r0: lw.Array[lw.float32, 1],
    cuts: lw.Array[lw.float32, 1],
    infectious_days: lw.float32,
    start: lw.float32,
    length: lw.float32,
    infectious: lw.Array[lw.float32, 2],
    ever_infected: lw.Array[lw.float32, 1],
):
    """For each run, the share that is infectious on each day, and the share that ever was."""
    run = gpu.global_id(0)
    state = first_day()
    for day in range(DAYS):
        state = next_day(state, lw.float32(day), r0[run], infectious_days, start, length, cuts[run])
        infectious[day, run] = state[2]
    ever_infected[run] = 1 - state[0]


@lw.kernel
def peaks(
    r0: lw.float32,
    infectious_days: lw.float32,
    length: lw.float32,
    starts: lw.Array[lw.float32, 1],
    cuts: lw.Array[lw.float32, 1],
    highest: lw.Array[lw.float32, 2],
):
    """The worst day of every plan, with a row for each cut and a column for each start."""
    row, column = gpu.global_id(0), gpu.global_id(1)
    start, cut = starts[column], cuts[row]
    state, peak = first_day(), lw.float32(0)
    for day in range(DAYS):
        state = next_day(state, lw.float32(day), r0, infectious_days, start, length, cut)
        peak = max(peak, state[2])
    highest[row, column] = peak
