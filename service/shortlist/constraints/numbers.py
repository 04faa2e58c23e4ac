"""Regexes for the numbers that a mask allows. Lengths are bounded, so that a model must stop."""

import math
from dataclasses import dataclass
from decimal import Decimal, localcontext
from fractions import Fraction

_DIGITS, _DECIMALS = 19, 20
_MOST_DIGITS = 40
_INT64 = 2**63 - 1
_FRACTION = rf"(\.[0-9]{{1,{_DECIMALS}}})?"
_EXPONENT = r"([eE](-[0-9]{1,3}|\+?([01]?[0-9]{1,2}|2[0-7][0-9])))?"  # A double can hold them all.


def any_number(*, whole: bool) -> str:
    """A regex for any number. Whole numbers have up to 18 digits, so that they fit in 64 bits."""
    if whole:
        return _magnitudes(_DIGITS - 1, "-?")
    return _magnitudes(_DIGITS, "-?") + _FRACTION + _EXPONENT


@dataclass(frozen=True)
class Interval:
    """A range of integers, or of numbers with up to 20 decimals. An end of None is open."""

    whole: bool
    low: Fraction | None = None
    high: Fraction | None = None

    def above(self, bound: float, *, strictly: bool) -> "Interval":
        steps = Fraction(str(bound)) / self._step
        low = (math.floor(steps) + 1 if strictly else math.ceil(steps)) * self._step
        return Interval(self.whole, low if self.low is None else max(low, self.low), self.high)

    def below(self, bound: float, *, strictly: bool) -> "Interval":
        return self._mirrored().above(-bound, strictly=strictly)._mirrored()

    def ends(self) -> tuple[Fraction, Fraction]:
        """The lowest and highest value.

        A side with no bound gets the limit of a 64-bit integer, or a wider one if the other
        side's bound already lies past that.
        """
        return -self._mirrored()._top(), self._top()

    def lark(self) -> str | None:
        """The body of a Lark terminal, or None if the interval is empty."""
        if not self.whole and self.low is None and self.high is None:
            return f"/{any_number(whole=False)}/"
        if not self.whole and self.high is None and self.low in (0, self._step):
            nonzero = " & /[0.]*[1-9].*/" if self.low else ""
            return f"/{_magnitudes(_DIGITS)}{_FRACTION}{_EXPONENT}/{nonzero}"
        low, high = self.ends()
        signs = [self._between(max(low, Fraction()), high)] if high >= 0 else []
        if low < 0:
            signs.append(f'"-" {self._between(max(-high, Fraction()), -low)}')
        return " | ".join(signs) if low <= high else None

    @property
    def _step(self) -> Fraction:
        return Fraction(1, 1 if self.whole else 10**_DECIMALS)

    def _mirrored(self) -> "Interval":
        low, high = (None if end is None else -end for end in (self.high, self.low))
        return Interval(self.whole, low, high)

    def _top(self) -> Fraction:
        beyond_low = 10 * (self.low or Fraction())
        if self.high is None:
            return max(Fraction(_INT64), beyond_low)
        return min(self.high, max(Fraction(10**_MOST_DIGITS), beyond_low))

    def _between(self, low: Fraction, high: Fraction) -> str:
        shape = _magnitudes(len(str(math.floor(high)))) + ("" if self.whole else _FRACTION)
        not_too_low = f" & ~/{_up_to(low - self._step)}/" if low else ""
        return f"(/{shape}/ & /{_up_to(high)}/{not_too_low})"


def _magnitudes(digits: int, sign: str = "") -> str:
    return f"{sign}(0|[1-9][0-9]{{0,{digits - 1}}})"


def _up_to(bound: Fraction) -> str:
    """A regex that accepts a well-formed unsigned number if it is at most the bound."""
    with localcontext(prec=len(str(bound.numerator)) + _DECIMALS):
        whole, _, fraction = f"{Decimal(bound.numerator) / bound.denominator:f}".partition(".")
    any_fraction = r"(\.[0-9]*)?"
    options = [f"[0-9]{{1,{len(whole) - 1}}}{any_fraction}"] if len(whole) > 1 else []
    for at, digit in enumerate(map(int, whole)):
        if digit:
            rest = f"[0-9]{{{len(whole) - at - 1}}}{any_fraction}"
            options.append(f"{whole[:at]}[0-{digit - 1}]{rest}")
    equal = "0*"
    for digit in map(int, reversed(fraction)):
        equal = f"({digit}{equal}{f'|[0-{digit - 1}][0-9]*' * bool(digit)})?"
    return "|".join([*options, rf"{whole}(\.{equal})?"])
