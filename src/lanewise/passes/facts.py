"""Launch facts: what a compilation assumes about the launch record, and the launcher checks.

A fact is a clause: some of its polynomials over the record's words is not negative. A fact that
fails at a launch becomes a doubt, and the kernel is compiled once more without assuming it.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from lanewise.passes import polynomials
from lanewise.passes.polynomials import Frozen, Polynomial
from lanewise.targets import launch_record

Clause = tuple[Frozen, ...]


class Everything:
    """The doubts of code that no launcher checks."""

    def __contains__(self, clause: object) -> bool:
        return True


class Guesses(Everything):
    """The doubts of code that must serve every launch which the kernel can have at all."""


def clause(alternatives: Iterable[Polynomial]) -> Clause:
    """Alternatives whose coefficients do not fit in a word are left out."""
    usable = (each for each in alternatives if all(abs(c) <= 2**62 for c in each.values()))
    return tuple(dict.fromkeys(map(polynomials.frozen, usable)))


class Facts:
    def __init__(
        self, words: int, doubts: Container[Clause], extent: Sequence[int] = (1, 1, 1)
    ) -> None:
        # True for a fact about index width or overlap. Kernels are specialised on those.
        self.clauses: dict[Clause, bool] = {}
        # Words that the launcher derives, in order: the floor of a numerator over a divisor.
        self.quotients: dict[tuple[Frozen, int], int] = {}
        self.first_derived = words
        self.doubts = doubts
        self.needs: dict[Clause, str] = {}  # The facts that are no guesses, each in words.
        self._extent = {launch_record.EXTENT + axis: (n, n) for axis, n in enumerate(extent)}

    def decide(self, polynomial: Polynomial) -> bool:
        """Whether this is not negative for the extent at hand. Later launches must agree.

        With no launcher to check that, the answer is no.
        """
        if isinstance(self.doubts, Everything):
            return False
        holds = polynomials.interval(polynomial, self._extent)[0] >= 0
        self.clauses[clause([polynomial if holds else polynomials.gap({}, polynomial, 1)])] = True
        return holds

    def assume(self, *alternatives: Polynomial, specialise: bool = True, need: str = "") -> bool:
        """Rely on one of `alternatives` not being negative, unless that is doubted."""
        fact = clause(alternatives)
        if need:
            self.needs[fact] = need
        is_certain = fact in self.needs and isinstance(self.doubts, Guesses)
        if not fact or (fact in self.doubts and not is_certain):
            return False
        self.clauses[fact] = specialise or self.clauses.get(fact, False)
        return True

    def assume_multiple(
        self, word: int, divisor: int, *, specialise: bool = True, need: str = ""
    ) -> bool:
        """Rely on a word of the record being a multiple of `divisor`, unless that is doubted."""
        whole = polynomials.unknown(word)
        if (quotient := self.quotient(whole, divisor)) is None:
            return False
        excess = polynomials.add(polynomials.negated(whole), polynomials.unknown(quotient), divisor)
        return self.assume(excess, specialise=specialise, need=need)

    def withdraw(self, kept: Container[Clause]) -> None:
        """Drop the facts that proofs have added to `kept`.

        Those about width stay, since the intervals of launch words go on relying on them.
        """
        self.clauses = {
            fact: width for fact, width in self.clauses.items() if width or fact in kept
        }

    def quotient(self, numerator: Polynomial, divisor: int) -> int | None:
        """The word that will hold numerator // divisor, if the record has room."""
        word = self.first_derived + len(self.quotients)
        if word >= launch_record.CAPACITY:
            return None
        return self.quotients.setdefault((polynomials.frozen(numerator), divisor), word)
