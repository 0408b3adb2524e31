"""Patterns for the personal data that logs contain in addition to secrets.

A number's boundary is a non-digit, so a preceding letter or punctuation mark never prevents a match.
"""

# A space or dash, including the Unicode forms that word processors insert, or a dot.
_SEPARATOR = r"(?:[ \t\u00a0\u2009\u202f.\u2010-\u2015-]{1,3})"
_NUMBER_START = r"(?<!\d)(?<!\b0\.)"  # the digits after `0.` are a fraction, such as a score

# It does not match directly after a backslash, where it would consume the letter of a JSON escape.
_EMAIL = r"(?:(?<![\w.+\\-])|(?<=\\[nrt]))[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,5}\.[^\W\d_]{2,24}"
_PAYMENT_CARD = (
    rf"{_NUMBER_START}[2-6]\d{{3}}"
    rf"(?:(?:{_SEPARATOR}?\d{{4}}){{3}}\d{{0,3}}|{_SEPARATOR}?\d{{6}}{_SEPARATOR}?\d{{4,5}})(?!\d)"
)
_IBAN = r"[A-Z]{2}\d{2}(?:[ \u00a0-]?[A-Z\d]{4}){3,7}(?: ?[A-Z\d]{1,3})?\b"
_LOWERCASE_IBAN = r"\b(?![a-f]{2}\d\d[a-f\d]*\b)[a-z]{2}\d{2} ?[a-z\d]{4}(?: ?\d){10,24}\b"  # not a hex digest
_INTERNATIONAL_PHONE = rf"(?<![\d+])\+\d(?:{_SEPARATOR}?[()]?{_SEPARATOR}?\d){{8,14}}(?!\d)"
# At least one separator is required, because ten bare digits are usually an id, a timestamp or a schema's limit.
_NORTH_AMERICAN_PHONE = (
    rf"{_NUMBER_START}(?!\d{{10}})(?:1{_SEPARATOR}?)?(?:\(\d{{3}}\)|[2-9]\d\d|\d{{3}}(?=[.-]\d{{3}}[.-]))"
    rf"{_SEPARATOR}?\d{{3}}{_SEPARATOR}?\d{{4}}(?!\d)"
)
_SOCIAL_SECURITY_NUMBER = rf"(?<!\d)\d{{3}}{_SEPARATOR}\d{{2}}{_SEPARATOR}\d{{4}}(?!\d)"

PERSONAL_DATA_PATTERNS = (
    _EMAIL,
    _IBAN,  # before _PAYMENT_CARD, which would match only a part of it
    _LOWERCASE_IBAN,
    _PAYMENT_CARD,
    _INTERNATIONAL_PHONE,
    _NORTH_AMERICAN_PHONE,
    _SOCIAL_SECURITY_NUMBER,
)
