"""Checks of parameter values. Each error gives the value and what would do."""

import math
import numbers
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Rule:
    """The values a parameter may take. Rules combine with `|`."""

    wording: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.wording}, or {other.wording}",
            lambda value: self.allows(value) or other.allows(value),
        )

    def check(self, name: str, value: Any) -> None:
        if not self.allows(value):
            raise ValueError(f"{name}={value!r} is not valid. It must be {self.wording}.")


def is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def one_of(*words: str) -> Rule:
    wording = repr(words[0]) if len(words) == 1 else f"one of {', '.join(map(repr, words))}"
    return Rule(wording, lambda value: isinstance(value, str) and value in words)


def integer_from(least: int) -> Rule:
    return Rule(
        f"an integer of {least} or more", lambda value: is_integer(value) and value >= least
    )


def integer_between(least: int, most: int) -> Rule:
    return Rule(
        f"an integer from {least} to {most:,}",
        lambda value: is_integer(value) and least <= value <= most,
    )


def pair_of(each: Rule) -> Rule:
    return Rule(
        f"a pair, each {each.wording}",
        lambda value: (
            isinstance(value, tuple | list) and len(value) == 2 and all(map(each.allows, value))
        ),
    )


NONE = Rule("None", lambda value: value is None)
BOOLEAN = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
INTEGER = Rule("an integer", is_integer)
NUMBER = Rule("a finite number", _is_number)
NON_NEGATIVE = Rule("a finite number of 0 or more", lambda value: _is_number(value) and value >= 0)
SHARE = Rule("a share between 0 and 1", lambda value: _is_number(value) and 0 < value < 1)
FRACTION = Rule("a number from 0 to 1", lambda value: _is_number(value) and 0 <= value <= 1)
TABLE = Rule("an array", lambda value: hasattr(value, "shape") or isinstance(value, list | tuple))
TOLERANCE = Rule("a number from 0 to below 1", lambda value: _is_number(value) and 0 <= value < 1)
TEXT = Rule("a name", lambda value: isinstance(value, str))
FUNCTION = Rule("a function", callable)
DICTIONARY = Rule("a dict", lambda value: isinstance(value, dict))
SEED = (
    NONE
    | integer_from(0)
    | Rule(
        "a NumPy random generator",
        lambda value: isinstance(value, np.random.RandomState | np.random.Generator),
    )
)
DEVICE = Rule(
    "None, 'cpu', 'cuda', or a GPU's number as in 'cuda:1'",
    lambda value: (
        value is None
        or (isinstance(value, str) and bool(re.fullmatch("cpu|cuda(:[0-9]{1,4})?", value)))
    ),
)


def random_generator(seed: Any) -> np.random.Generator:
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31 - 1, size=4)
    return np.random.default_rng(seed)
