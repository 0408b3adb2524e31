"""Unicode and JSON-escape normalization, for strings that render alike but differ in code points.

Negated checks match the normalized text. Positive checks stay exact, and use normalization only
to explain a failure caused by an invisible difference.
"""

import json
import re
import unicodedata

MAX_HINT_INPUT_LENGTH = 100_000  # characters; a hint for a longer output would be too slow to compute

_ESCAPE = r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])'
# Matches from the first escape to the last before a quote, so that a string is decoded in one call.
_JSON_ESCAPES = re.compile(rf'{_ESCAPE}(?:[^"\\\x00-\x1f]*+{_ESCAPE})*+')
_REPLACEMENTS = {
    re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufe0f\ufeff]"): "",
    re.compile("[\u00b4\u02bc\u2018-\u201b\u2032]"): "'",
    re.compile("[\u201c-\u201f]"): '"',
    re.compile("[\u2010-\u2015\u2212]"): "-",
}
# Cyrillic, then Greek, homoglyphs of Latin letters.
_TO_LATIN = str.maketrans(
    "\u0430\u0441\u0435\u0456\u0458\u043e\u0440\u0455\u0445\u0443"
    "\u0410\u0412\u0421\u0415\u041d\u0406\u041a\u041c\u041e\u0420\u0422\u0425"
    "\u03bf\u03bd\u0391\u0392\u0395\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a7",
    "aceijopsxyABCEHIKMOPTXovABEHIKMNOPTX",
)
_MIXED_SCRIPTS = re.compile("[A-Za-z][\u0391-\u0458]|[\u0391-\u0458][A-Za-z]")
_WORD = re.compile(r"\w+")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")


def decode_json_escapes(text: str) -> str:
    """Decode the JSON escapes in `text`, as a consumer that parses the output would."""
    if "\\" not in text or '"' not in text:
        return text
    return _JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def normalize_text(text: str) -> str:
    """Normalize the quotes, dashes, spaces and homoglyphs in `text`, and remove invisible characters."""
    if text.isascii():
        return text
    for characters, replacement in _REPLACEMENTS.items():
        text = characters.sub(replacement, text)
    text = unicodedata.normalize("NFKC", text)
    if _MIXED_SCRIPTS.search(text):
        text = _WORD.sub(_replace_homoglyphs, text)
    return text


def _replace_homoglyphs(word: re.Match[str]) -> str:
    """Replace homoglyphs in a mixed-script `word` with Latin letters. A wholly Cyrillic word is unchanged."""
    if _MIXED_SCRIPTS.search(word[0]):
        return word[0].translate(_TO_LATIN)
    return word[0]


def has_alphanumeric(text: str) -> bool:
    """Return whether `text` has a letter or digit. Punctuation alone, such as a dash, must match exactly."""
    return bool(_LETTER_OR_DIGIT.search(text))


def describe_invisible_difference(expected: str, actual: str) -> str:
    """Return a reason suffix naming the first differing character if both strings normalize alike, else ''."""
    if len(actual) > MAX_HINT_INPUT_LENGTH or expected == actual or normalize_text(expected) != normalize_text(actual):
        return ""
    index = 0
    while expected[index : index + 1] == actual[index : index + 1]:
        index += 1
    expected_character = _describe_character(expected, index)
    actual_character = _describe_character(actual, index)
    return f"; they only look alike: expected {expected_character}, got {actual_character}"


def _describe_character(text: str, index: int) -> str:
    """Return the code point and name of `text[index]`, and of any combining character after it."""
    characters = text[index : index + 2]
    if len(characters) == 2 and not unicodedata.combining(characters[1]):
        characters = characters[0]
    names = [f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip() for character in characters]
    return " and ".join(names) or "the end of the text"
