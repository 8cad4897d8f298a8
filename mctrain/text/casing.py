"""Upper and lower case that keep different words apart, and the Turkic pairs i/İ and ı/I."""

import unicodedata
from collections.abc import Iterable

_TURKIC_LANGUAGES = frozenset(
    ["tr", "tur", "az", "aze", "azj", "crh", "gag", "kk", "kaz", "tt", "tat"]
)
_TURKIC_SHARE = 0.1  # of all forms of i, those that are ı or İ. Turkish has over 0.3, in any case


class _Capitals(dict[int, str]):
    """A table for `str.translate`. A letter whose capital is also another's stays as it is."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        before, after = (unicodedata.normalize("NFKC", c.lower()) for c in (char, char.upper()))
        return self.setdefault(code, char.upper() if before == after else char)


_SPECIAL = {"ß": "ẞ", "ς": "Σ"}
_CAPITALS = {
    False: _Capitals(str.maketrans(_SPECIAL | {"İ": "I"})),
    True: _Capitals(str.maketrans(_SPECIAL | {"i": "İ", "ı": "I"})),
}


def upper(text: str, turkic: bool) -> str:
    """`text` in capitals. `Maße` is `MAẞE`, and with `turkic`, `sınır sinir` is `SINIR SİNİR`."""
    if text.isascii() and not turkic:
        return text.upper()
    return _composed(text).translate(_CAPITALS[turkic])


def lower(text: str, turkic: bool) -> str:
    """`text` in small letters. With `turkic`, `I` is `ı`."""
    text = _composed(text)
    return (text.replace("I", "ı") if turkic else text).replace("İ", "i").lower()


def is_turkic(language: str) -> bool:
    """Whether the language of a code, such as `tr` or `az-Latn`, has both i and ı."""
    return language.replace("_", "-").partition("-")[0].lower() in _TURKIC_LANGUAGES


def looks_turkic(texts: Iterable[str]) -> bool:
    """Whether ı and İ are common in `texts`, and not only in a name here and there."""
    text = unicodedata.normalize("NFC", " ".join(texts))
    return sum(map(text.count, "ıİ")) > _TURKIC_SHARE * sum(map(text.count, "ıİiI"))


def _composed(text: str) -> str:
    """Software that knows no Turkish makes İ an i with a second dot."""
    return unicodedata.normalize("NFC", text).replace("i\u0307", "i")
