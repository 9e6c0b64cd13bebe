"""Finding a problem's two names in its sentence, and putting others in their places."""

import re
from typing import NamedTuple

from tracker.datasets.records import CORRECT_SLOT, WRONG_SLOT
from tracker.errors import excerpt

# Of the scripts that put spaces between words. In the others a name has no edge to look for.
WORD_CHARACTER = r"(?:(?=[^\W_])[\0-\u052f\u1e00-\u1fff]|[\u0300-\u036f])"
_LETTER = re.compile(WORD_CHARACTER)
_GENDERED = re.compile(
    r"\b(he|him|his|himself|she|her|hers|herself|m[ae]n|wom[ae]n|lady|ladies|gentlem[ae]n|wife|wives|mrs?|ms|sir|madam"
    r"|(boy|girl|guy|male|female|husband|(grand)?(father|mother|son|daughter)|dad|mom|mum|brother|sister|uncle|aunt"
    r"|nephew|niece|(boy|girl)friend|bride|king|queen)s?|pregnant)\b",
    re.IGNORECASE,
)


class Template(NamedTuple):
    """A sentence with a slot at each mention of the correct name and of the wrong one."""

    text: str

    def filled(self, correct: str, wrong: str) -> str:
        return self.text.replace(CORRECT_SLOT, correct).replace(WRONG_SLOT, wrong)

    @property
    def correct_is_first(self) -> bool:
        return self.text.index(CORRECT_SLOT) < self.text.index(WRONG_SLOT)

    @property
    def is_gendered(self) -> bool:
        return _GENDERED.search(self.text.replace("_", " ")) is not None


def template_of(text: str, correct: str, wrong: str) -> Template:
    """Raises ValueError if either name is not in the sentence."""
    # The longer first, so that "Ann" takes nothing from "Mary Ann".
    for name, slot in sorted([(correct, CORRECT_SLOT), (wrong, WRONG_SLOT)], key=lambda each: -len(each[0])):
        spans = mentions(text, name, wrong if slot == CORRECT_SLOT else correct)
        if not spans:
            raise ValueError(f"the option {excerpt(name)} is not in its sentence")
        for start, end in reversed(spans):
            text = text[:start] + slot + text[end:]
    return Template(text)


def mentions(text: str, name: str, rival: str = "") -> list[tuple[int, int]]:
    """The name as it is spelt or in capitals, as a whole word.

    Only where there is none does another letter case count, or else a possessive without its apostrophe ("Erins").
    """
    spelt = r"\s+".join(map(re.escape, name.split()))
    capitals = r"\s+".join(map(re.escape, name.upper().split()))
    # A short name in capitals is more often something else, as "AL" or "ED" are.
    exact = f"{spelt}|{capitals}" if len(name) > 2 and name.upper() != rival else spelt
    for pattern, ending in ((exact, 0), (f"(?i:{spelt})", 0), (f"(?:{spelt})s", 1)):
        whole = [found.span() for found in re.finditer(pattern, text) if _stands_alone(text, *found.span())]
        if whole:
            return [(start, end - ending) for start, end in whole]
    return []


def _stands_alone(text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - 40) : start], text[end : end + 3]
    if (_LETTER.match(before[-1:]) and _LETTER.match(text, start)) or (
        _LETTER.match(after) and _LETTER.match(text, end - 1)
    ):
        return False
    # Part of another word or name: Don't, O'Neil, Ann-Marie, Mary-Ann.
    joined_before = re.search(r"\b(O['’]|([^\W\d_]{2,})-)$", before)
    if joined_before and (joined_before[2] is None or joined_before[2].istitle()):
        return False
    return not (re.match(r"['’][tT]\b", after) or (after[:1] == "-" and after[1:2].isupper()))
