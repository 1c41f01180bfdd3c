"""What operators and builtins mean in numba, where that differs from NumPy's meaning.

The options `literals` and `integers` give most of numba's types, and these tables give the rest.
Each meaning takes the function that was written and its operands. It converts them, and leaves the
work to the core.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.cuda.device.printing import print_line
from lanewise.cuda.rules import functions, operators
from lanewise.frontend.context import Macro, current
from lanewise.frontend.hooks import Call, Hooks
from lanewise.frontend.values import number_type

_OF_NUMBERS = {id(f): rule for f, rule in (operators.OF_NUMBERS | functions.OF_NUMBERS).items()}
_OF_ANYTHING = {id(f): rule for f, rule in (operators.OF_ANYTHING | functions.OF_ANYTHING).items()}

# They apply to users' code alone, so Lanewise's own functions mean what they always do.
HOOKS = Hooks()


@HOOKS.on_call
def numbas_meaning(call: Call) -> Any:
    callee, count = call.callee, len(call.arguments)
    if any(callee in table for table in current().options.overlays):
        return None
    if callee is print:
        return print_line
    counts, rule = _OF_ANYTHING.get(id(callee), ((), None))
    if rule is None and all(map(number_type, call.arguments)):
        counts, rule = _OF_NUMBERS.get(id(callee), ((), None))
        if isinstance(callee, np.ufunc):
            counts, rule = (callee.nin,), functions.ufunc
    if rule is None or call.keywords or count not in counts:
        return None  # The core has the same meaning, or the error.
    return Macro(lambda *operands: rule(callee, *operands), callee.__name__)
