import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracker.methods.mentions import template_of


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        (
            "Ann asked Anna, and Ann's aunt in Annapolis agreed.",
            ("Ann", "Anna"),
            ("Tom", "Anna"),
            "Tom asked Anna, and Tom's aunt in Annapolis agreed.",
        ),
        ("Kim paid Lee, as Kim owed _.", ("Kim", "Lee"), ("Lee", "Kim"), "Lee paid Kim, as Lee owed _."),
        ("Ann, Ann. Ann's Ann’s (Bo)", ("Ann", "Bo"), ("Eve", "Al"), "Eve, Eve. Eve's Eve’s (Al)"),
        (
            "Will said he will tell Pat to pat _.",
            ("Will", "Pat"),
            ("Tom", "Sue"),
            "Tom said he will tell Sue to pat _.",
        ),
        ("Don told Neil: Don't call O'Neil.", ("Don", "Neil"), ("Al", "Bo"), "Al told Bo: Don't call O'Neil."),
        ("Mary Ann met Ann.", ("Ann", "Mary Ann"), ("Al", "José"), "José met Al."),
        (
            "Ann-Marie, Mary-Ann, anti-Ann, Ann-like Bo",
            ("Ann", "Bo"),
            ("X", "Y"),
            "Ann-Marie, Mary-Ann, anti-X, X-like Y",
        ),
        ("José met Josée and Jo.", ("Jo", "José"), ("Al", "Bo"), "Bo met Josée and Al."),
        ("ANN saw bob. Ann left.", ("Ann", "Bob"), ("Al", "Bo"), "Al saw Bo. Al left."),
        ("Laura cut Erins hair.", ("Laura", "Erin"), ("Al", "Tom"), "Al cut Toms hair."),
        ("Adam met Bo and Mr Adams.", ("Adam", "Bo"), ("Al", "Tom"), "Al met Tom and Mr Adams."),
        ("太郎はAnnに会った。_は笑った。", ("太郎", "Ann"), ("花子", "Bo"), "花子はBoに会った。_は笑った。"),
        ("J.R. met Bo in JxRx.", ("J.R.", "Bo"), ("\\1", "$&"), "\\1 met $& in JxRx."),
    ],
)
def test_every_mention_changes_and_nothing_else(text, old, new, expected):
    assert template_of(text, *old).filled(*new) == expected


def test_order_and_gender():
    template = template_of("Sue thanked Herb as _ fixed her car.", "Herb", "Sue")
    assert (template.correct_is_first, template.is_gendered) == (False, True)
    template = template_of("Guy thanked Herman as _ fixed the shed.", "Guy", "Herman")
    assert (template.correct_is_first, template.is_gendered) == (True, False)


def test_absent_name_is_an_error():
    with pytest.raises(ValueError, match="'Ann' is not in"):
        template_of("Anna met Bo.", "Ann", "Bo")


NAMES = ["Ann", "Anna", "Hannah", "Jo", "José", "Will", "Kim"]
WORDS = st.sampled_from([*NAMES, "will", "banner", "_"])


@given(st.lists(st.tuples(WORDS, st.sampled_from([" ", ", ", "'s ", ". "]))), st.permutations(NAMES))
def test_equals_replacing_word_by_word(words, names):
    words, swaps = [(names[1], " "), *words, (names[0], ".")], {names[0]: names[1], names[1]: names[2]}
    template = template_of("".join(map("".join, words)), *names[:2])
    assert template.filled(*names[1:3]) == "".join(swaps.get(word, word) + end for word, end in words)
