"""Frozen settings that check themselves, and report every fault at once.

A field's rule is part of its annotation. A constructor raises the faults as one `ValueError`;
the job API reads the same faults with `Settings.faults`, and gives each its field's path.
"""

import dataclasses
import difflib
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from rowwise.settings.faults import Fault

_LARGEST: Any = sys.float_info.max


@dataclass(frozen=True)
class Check:
    """A rule that one value must satisfy.

    Attributes:
        wanted: The rule in words, to complete "x must be ...".
        holds: Tells whether a value satisfies the rule.
    """

    wanted: str
    holds: Callable[[Any], bool]

    def or_none(self) -> "Check":
        """Return a check that also accepts None."""
        return Check(f"{self.wanted}, or left out", lambda x: x is None or self.holds(x))


def number(wanted: str, holds: Callable[[Any], bool] = lambda _: True) -> Check:
    """Return a check for a finite number that satisfies `holds`. Booleans do not count."""

    def is_finite(x: Any) -> bool:
        return isinstance(x, Real) and not isinstance(x, bool) and abs(x) <= _LARGEST

    return Check(wanted, lambda x: is_finite(x) and holds(x))


def whole(minimum: int, maximum: int | None = None) -> Check:
    """Return a check for an integer within these inclusive limits. Booleans do not count."""

    def holds(x: Any) -> bool:
        is_whole = isinstance(x, Integral) and not isinstance(x, bool)
        return is_whole and minimum <= x <= (maximum or 2**63 - 1)

    limits = f"from {minimum} to {maximum}" if maximum else f"of {minimum} or more"
    return Check(f"a whole number {limits}", holds)


def one_of(*choices: str) -> Check:
    """Return a check for one of these strings."""
    return Check(" or ".join(map(repr, choices)), lambda x: x in choices)


_POSITIVE = number("a number above 0", lambda x: x > 0)
_NOT_NEGATIVE = number("a number of 0 or more", lambda x: x >= 0)
_FLAG = Check("true or false", lambda x: isinstance(x, bool))

Number = Annotated[float, number("a number")]
Positive = Annotated[float, _POSITIVE]
NotNegative = Annotated[float, _NOT_NEGATIVE]
NotPositive = Annotated[float, number("a number of 0 or less", lambda x: x <= 0)]
Decay = Annotated[float, number("a number of 0 or more and below 1", lambda x: 0 <= x < 1)]
Fraction = Annotated[float, number("a number from 0 to 1", lambda x: 0 <= x <= 1)]
Flag = Annotated[bool, _FLAG]
OptionalNumber = Annotated[float | None, number("a number").or_none()]
OptionalPositive = Annotated[float | None, _POSITIVE.or_none()]
OptionalNotNegative = Annotated[float | None, _NOT_NEGATIVE.or_none()]
OptionalFlag = Annotated[bool | None, _FLAG.or_none()]
# A Keras schedule is a callable. JSON cannot hold one, so a job's rate is always a number.
Rate = Annotated[Any, Check(_NOT_NEGATIVE.wanted, lambda x: callable(x) or _NOT_NEGATIVE.holds(x))]


def _check_of(hint: Any) -> Check:
    """Return the check in a field's annotation, or else one derived from its plain type.

    The fields of a third party's model family have only plain types.
    """
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return next((x for x in arguments if isinstance(x, Check)), None) or _check_of(arguments[0])
    if origin is Literal:
        return one_of(*arguments)
    if origin in (Union, UnionType) and len(arguments) == 2 and arguments[1] is NoneType:
        return _check_of(arguments[0]).or_none()
    if origin in (Sequence, list, tuple):
        each = _check_of(arguments[0])
        return Check(
            f"a list, each entry {each.wanted}",
            lambda x: isinstance(x, list | tuple) and all(map(each.holds, x)),
        )
    plain = {int: whole(0), float: number("a number"), bool: _FLAG}
    return plain.get(hint) or Check("text", lambda x: isinstance(x, str) or hint is not str)


def suggest(given: str, known: Collection[str]) -> str:
    """Return the end of a message about an unknown name: the nearest match, and the choices."""
    nearest = difflib.get_close_matches(given, known, n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    names = list(known)
    more = f" and {len(names) - 30} more" if len(names) > 30 else ""
    return f"{hint}Choose from: {', '.join(names[:30])}{more}."


@dataclass(frozen=True)
class Settings:
    """The base class of frozen dataclasses that validate their fields when they are made."""

    refused: ClassVar[Mapping[str, str]] = {}
    """Arguments that a user is likely to try, and why each is not accepted."""

    def __post_init__(self) -> None:
        if faults := self.faults(self.arguments()):
            details = " ".join(fault.detail for fault in faults)
            raise ValueError(f"{type(self).__name__.removesuffix('Settings')}: {details}")

    def arguments(self) -> dict[str, Any]:
        """Return each field's value, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def wanted(cls) -> dict[str, str]:
        """Return what each argument must be, in words."""
        hints = get_type_hints(cls, include_extras=True)
        return {
            field.name: _check_of(hints[field.name]).wanted for field in dataclasses.fields(cls)
        }

    @classmethod
    def faults(cls, arguments: Mapping[str, Any]) -> list[Fault]:
        """Return everything that is wrong with these arguments, without raising."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        faults = [
            Fault((name,), f"{name} is not taken here: {cls.refused[name]}")
            if name in cls.refused
            else Fault((name,), f"Unknown argument {name!r}. {suggest(name, fields)}")
            for name in arguments
            if name not in fields
        ]
        hints = get_type_hints(cls, include_extras=True)
        valid = {}
        for name, field in fields.items():
            check = _check_of(hints[name])
            factory = field.default_factory
            value = arguments.get(name, factory() if callable(factory) else field.default)
            if value is dataclasses.MISSING:
                faults.append(Fault((name,), f"{name} is missing. Set it to {check.wanted}."))
            elif not check.holds(value):
                faults.append(Fault((name,), f"{name} must be {check.wanted}, not {value!r}."))
            else:
                valid[name] = value
        return [*faults, *cls.conflicts(valid)]

    @classmethod
    def conflicts(cls, values: Mapping[str, Any]) -> Iterator[Fault]:
        """Yield the faults in combinations of fields.

        `values` omits any field that is invalid by itself.
        """
        yield from ()
