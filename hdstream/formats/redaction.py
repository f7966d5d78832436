"""Replaces personal data in a text with a placeholder, such as `[card]`, in time linear in the text's length.

The patterns spell their characters out. Classes such as `\\w` change with Python's version, and workers must agree.
Redacting a text twice gives what redacting it once does.
"""

import re
from collections.abc import Callable, Collection
from typing import Literal

PersonalData = Literal["email", "phone", "card", "iban"]

DIGITS = "0123456789０１２３４５６７８９"
CARD_GAPS = " \r\n\u00a0\u2009\u202f\u3000.\u2011\u2013－-"
FEWEST_CARD_DIGITS = 13

_DIGIT, _GAP = f"[{DIGITS}]", f"[{CARD_GAPS}]"
_WORD = f"{DIGITS}A-Za-z"
_LETTERS = f"{_WORD}\u00c0-\u024f\u0370-\u052f"

_EMAIL = re.compile(
    rf"(?<![{_LETTERS}._%+-])[{_LETTERS}._%+-]++(?:'[{_LETTERS}._%+-]++)?@[{_LETTERS}-]++(?:\.[{_LETTERS}-]++)++"
)

# Digits after a decimal point, or in the middle of a hash, pass the checksum one time in ten.
_DIGIT_GROUPS = re.compile(rf"{_DIGIT}(?<![{_WORD}].)(?<!{_DIGIT}\..){_DIGIT}{{2,}}+(?:{_GAP}{{1,2}}+{_DIGIT}++)*+")
_GROUP = re.compile(f"{_DIGIT}+")
_WORD_CHARACTER = re.compile(f"[{_WORD}]")
_CARD_LAYOUTS = [(4, 4, 4, 4, 3), (4, 4, 4, 4), (4, 6, 5), (4, 6, 4), (4, 4, 4, 3), (4, 4, 4, 2), (4, 4, 4, 1), (8, 8)]
_ISSUERS = re.compile(
    r"(?:2[2-7]|[56]|8[12])[0-9]{14,}|3[0-9]{13,}|4[0-9]{12}(?:[0-9]{3}){0,2}|(?:50|5[6-8]|6)[0-9]{12,}"
)

_IBAN = re.compile(rf"(?<![{_WORD}])[A-Za-z]{{2}}[0-9]{{2}}(?=((?:[ \u00a0-]?+[A-Za-z0-9]){{11,31}}))")
_IBAN_PART = re.compile("[A-Za-z0-9]+")

_DATE = r"(?:(?:19|20)[0-9]{2}[./-][0-9]{1,2}[./-][0-9]{1,2}|[0-9]{1,2}[./-][0-9]{1,2}[./-](?:19|20)?[0-9]{2})"
_TIME = "[0-9]{1,2}(?::[0-9]{2})++"
# A date is matched so that it is passed over. What follows a letter or a sign such as # is an id or an amount.
_PHONE = re.compile(
    rf"(?=[+({DIGITS}])(?<![{_WORD}#$€£_])(?<![A-Za-z]-)(?<!{_DIGIT}[.,])"
    rf"(?:(?P<date>(?:{_DATE}|{_TIME})(?![./-]?{_DIGIT}))|.(?:[ \u00a0()./-]{{0,2}}+{_DIGIT}++)++)"
)
_NOT_PHONE = re.compile(
    r"[1-9][0-9]{0,2}(?:\.[0-9]{1,3}){3}|[0-9]+\.[0-9]+|[1-9][0-9]{0,2}(?:\.[0-9]{3})+"  # an IP address or an amount
    rf"|(?:19|20)[0-9]{{2}} ?- ?(?:19|20)[0-9]{{2}}|{_DATE}"  # years, or a date in brackets
    r"|[012]?[0-9]\.[0-5][05] ?- ?[012]?[0-9]\.[0-5][05]"  # opening hours
)
_AMOUNT = re.compile("[1-9][0-9]{0,2}(?:[ \u00a0][0-9]{3}){1,4},[0-9]{2}(?![0-9])")
_PLACEHOLDER = re.compile(r"\[(?:email|phone|card|iban)\]")


def redact(text: str, kinds: Collection[PersonalData]) -> str:
    """Returns the text with a placeholder for each piece of personal data of those kinds."""
    for kind, replace in _REPLACERS.items():
        if kind in kinds:
            text = replace(text)
    return text


def redactions(text: str) -> set[str]:
    """Returns what `redact` can make of the text, with any choice of kinds."""
    forms = {text}
    for replace in _REPLACERS.values():
        forms |= set(map(replace, forms))
    return forms


def is_redacted(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text))


def _without_emails(text: str) -> str:
    return _EMAIL.sub("[email]", text) if "@" in text else text


def _without_ibans(text: str) -> str:
    pieces, position = list[str](), 0
    for found in _IBAN.finditer(text):
        if found.start() >= position and (length := _iban_length(found[0], found[1])):
            pieces += text[position : found.start()], "[iban]"
            position = found.end() + length
    return "".join(pieces) + text[position:]


def _iban_length(country_and_check: str, rest: str) -> int:
    """Returns how much of `rest`, which may run on into the next words, is an account with that checksum, or 0."""
    account = ""
    for part in _IBAN_PART.finditer(rest):
        account += part[0]
        if 11 <= len(account) <= 30 and sum(map(str.isdigit, account)) >= 6:
            number = "".join(str(int(each, 36)) for each in account + country_and_check)
            if int(number) % 97 == 1:
                return part.end()
    return 0


def _without_cards(text: str) -> str:
    return _DIGIT_GROUPS.sub(_cards_replaced, text)


def _cards_replaced(run: re.Match[str]) -> str:
    """Replaces the cards in a run of digit groups, which may also hold an expiry date, a code or a second card."""
    if len(run[0]) < FEWEST_CARD_DIGITS:
        return run[0]
    groups = list(_GROUP.finditer(run[0]))
    if _WORD_CHARACTER.match(run.string, run.end()):
        groups.pop()
    pieces, position, first = list[str](), 0, 0
    while first < len(groups):
        count = _card_groups([group[0] for group in groups[first : first + 5]])
        if count:
            pieces += run[0][position : groups[first].start()], "[card]"
            position = groups[first + count - 1].end()
        first += count or 1
    return "".join(pieces) + run[0][position:]


def _card_groups(groups: list[str]) -> int:
    """Returns how many of the first groups make a card number, or 0."""
    sizes = tuple(map(len, groups))
    counts = (
        [1]
        if FEWEST_CARD_DIGITS <= sizes[0] <= 19
        else [len(each) for each in _CARD_LAYOUTS if sizes[: len(each)] == each]
    )
    return next((count for count in counts if _is_card(str(int("".join(groups[:count]))))), 0)


def _is_card(digits: str) -> bool:
    """Tells whether an issuer has numbers of that start and length, and Luhn's checksum holds."""
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return bool(_ISSUERS.fullmatch(digits)) and (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def _without_phones(text: str) -> str:
    return _PHONE.sub(_phone_replaced, text)


def _phone_replaced(found: re.Match[str]) -> str:
    """A run of digits that is too long for one number may be several, and goes as well if it has gaps."""
    groups = _GROUP.findall(found[0])
    digits = sum(map(len, groups))
    if len(groups) == 1:
        is_phone = (8 if found[0][0] in "+0" else 10) <= digits <= 15
    else:
        is_phone = digits >= 7 and max(map(len, groups)) > 1 and not _NOT_PHONE.fullmatch(found[0].lstrip("("))
    if found["date"] or not is_phone or _AMOUNT.match(found.string, found.start()):
        return found[0]
    return "([phone]" if found[0].count("(") > found[0].count(")") else "[phone]"


# An address may hold digits, an IBAN may hold what passes for a card, and either number may pass for a phone.
_REPLACERS: dict[PersonalData, Callable[[str], str]] = {
    "email": _without_emails,
    "iban": _without_ibans,
    "card": _without_cards,
    "phone": _without_phones,
}
