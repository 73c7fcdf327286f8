"""The names of currencies and months, from the Unicode locale data that Babel ships."""

from functools import cache

from babel import Locale
from babel.numbers import get_territory_currencies, list_currencies

_LOCALES = (
    *("en_US", "de_DE", "fr_FR", "es_ES", "it_IT", "pt_BR", "nl_NL"),
    *("sv_SE", "da_DK", "pl_PL", "cs_CZ", "hu_HU", "tr_TR", "id_ID"),
)


@cache
def currencies() -> set[str]:
    """Return the ISO currency codes, and local names such as `kr` and `zł`."""
    names = {*list_currencies(), "円", "元"}
    for locale in map(Locale.parse, _LOCALES):
        codes = get_territory_currencies(locale.territory or "")
        names.update(locale.currency_symbols.get(code, code) for code in codes)
    return names


@cache
def months() -> dict[str, int]:
    """Return each month's number by its full and short names, in lower case with no period."""
    by_name = {"sept": 9}
    for locale in map(Locale.parse, _LOCALES):
        for width in ("wide", "abbreviated"):
            for number, name in locale.months["format"][width].items():
                by_name.setdefault(name.lower().rstrip("."), number)
    return by_name
