import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data import write_jsonl
from tests.support.entailment import planted_pairs
from tests.support.reading import saved
from tracker.datasets import catalogue, registry
from tracker.datasets.formats.reading import ReadOptions
from tracker.errors import UserError
from tracker.methods.patterns import PatternPair, filled
from tracker.settings import Settings
from tracker.storage.store import open_database

RECORD = {
    "id": "a",
    "premise": "X is the capital of Y",
    "hypothesis": "X is in Y",
    "classes": ["C100", "C200"],
    "nouns": [["Tokyo", "Japan"], ["Paris", "France"]],
    "label": 1,
}
LEVY = "Wine,comes from,Grapes\tThe grape,is made into,wine\tTrue\tEN\nCats,eat,mice\tA cat,fears,a mouse\tFalse\tEN\n"
FROM_LEVY = [
    (PatternPair("X is made into Y", "Y comes from X", (), [["The grape", "wine"]]), "1"),
    (PatternPair("X fears Y", "X eat Y", (), [["A cat", "a mouse"]]), "0"),
]


@pytest.fixture
def local(tmp_path):
    (tmp_path / "home").mkdir()
    return open_database(Settings(tmp_path / "home"))


def added(db, path, split="test", **options):
    return registry.add_datasets(db, "mine", ["entailment"], {split: [path]}, ReadOptions(**options))[0][0]


def pairs_of(db, dataset, split="test"):
    return [(PatternPair.from_parts(each.parts), each.label) for each in registry.load_examples(db, dataset, split)]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("X takes an X-ray of Y", "<x> takes an X-ray of <y>"),
        ("X plays Xbox with Y", "<x> plays Xbox with <y>"),
        ("YにはXが植えてある", "<y>には<x>が植えてある"),
        ("ＹにはＸが植えてある", "<y>には<x>が植えてある"),
        ("XはYのX線写真をFAXで送る", "<x>は<y>のX線写真をFAXで送る"),
        ("X gave Y X's Gen-X mug (Y).", "<x> gave <y> <x>'s Gen-X mug (<y>)."),
        ("X-based Y", "<x>-based <y>"),
        ("X製のY", "<x>製の<y>"),
        ("x takes an x-ray of y", "<x> takes an x-ray of <y>"),
        ("X is 3 x 4 in Y", "<x> is 3 x 4 in <y>"),
    ],
)
def test_only_variables_are_filled(pattern, expected):
    assert filled(pattern, ["<x>", "<y>"]) == filled(filled(pattern, "XY"), ["<x>", "<y>"]) == expected


@given(st.lists(st.sampled_from(["X", "Y", "Xbox", "X-ray", "MAX", "Y2K", "in", "x"])), st.text(), st.text())
def test_equals_filling_word_by_word(words, x, y):
    words = ["Y", *words, "X"]
    assert filled(" ".join(words), [x, y]) == " ".join({"X": x, "Y": y}.get(word, word) for word in words)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORD),
        json.dumps({key.title(): value for key, value in (RECORD | {"label": True, "classes": [100, "c200"]}).items()}),
        "id\tpremise\thypothesis\tclasses\tnouns\tlabel\n"
        'a\tX is the capital of Y\tX is in Y\t["C100", "C200"]\t[["Tokyo", "Japan"], ["Paris", "France"]]\t1\n',
        "\ufeffPairs\r\n\r\nLabel;ID;Hypothesis;Premise;Nouns;Classes\r\n"
        "1,0;a;Ｘ is in Y;X is the  capital of Y;[['Tokyo', 'Japan'], ['Paris', 'France']];C100 C200\r\n;;;;;\r\n",
        "id,premise,hypothesis,classes,nouns,label\n"
        'a,X is the capital of Y,X is in Y,"100,200",Tokyo/Japan; Paris/France,TRUE',
    ],
)
def test_own_forms(db, tmp_path, content):
    dataset = added(db, saved(tmp_path, content))
    assert pairs_of(db, dataset) == [(PatternPair(*list(RECORD.values())[1:5]), "1")]
    (example,) = registry.load_examples(db, dataset, "test")
    assert (example.key, example.text) == ("a", "X is the capital of Y → X is in Y")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"premise": "X plays Yahtzee"}, "has no variable Y"),
        ({"hypothesis": ""}, "must have 1 to 2,000 characters"),
        ({"label": "maybe"}, "with --positive"),
        ({"label": None}, "which a train example needs"),
        ({"classes": ["C1"]}, "that of X and that of Y"),
        ({"nouns": [["Tokyo"]]}, "nouns must be up to 100 pairs"),
        ({"nouns": "[[Tokyo"}, "is not one"),
    ],
)
def test_bad_record_names_its_line(local, tmp_path, change, cause):
    with pytest.raises(UserError, match=f"line 2: .*{cause}"):
        added(local, write_jsonl(tmp_path / "a", [RECORD, RECORD | change]), "train")


@pytest.mark.parametrize(
    "content",
    [
        LEVY,
        "\ufeffLevy and Holt\r\n\r\n" + LEVY.replace("\tEN", "").replace("\n", "\r\n"),
        LEVY.replace("\t", ";"),
        "".join('"{}","{}",{}\n'.format(*line.split("\t")) for line in LEVY.splitlines()),
        "Hypothesis\tPremise\tLabel\tLanguage\n" + LEVY,
    ],
)
def test_levy_holt_has_its_hypothesis_first(local, tmp_path, content):
    assert pairs_of(local, added(local, saved(tmp_path, content))) == FROM_LEVY


def test_other_files_of_that_shape(local, tmp_path):
    rows = [line.split("\t") for line in LEVY.splitlines()]
    path = saved(
        tmp_path, "".join(f"{row[1]}\t{row[0]}\t{word}\n" for row, word in zip(rows, ["Yes", "no"], strict=True))
    )
    assert pairs_of(local, added(local, path, premise_first=True, positive=["yes", "paraphrase"])) == FROM_LEVY
    with pytest.raises(UserError, match="line 1: the label must be"):
        added(local, path)
    with pytest.raises(UserError, match="No example has the label 'yess'"):
        added(local, path, positive=["yess"])
    with pytest.raises(UserError, match="line 3: a side must be"):
        added(local, saved(tmp_path, LEVY + "a,b\tc,d,e\tTrue\n"))


def test_arguments_are_matched_or_counted(local, tmp_path):
    sides = [
        ("Wolves,hunt,The deer", "deers,flee,a wolf"),
        ("Washington, D.C.,has a Y in,1,000 signs", "1,000 signs,are in,Washington, D.C."),
        ("The king of Spain,rules,Spain", "Spain,obeys,the king of spain"),
        ("Workers,make,Clothes", "Labourers,wear,garments"),
        ("Dogs,chase,dogs", "A dog,fears,a dog"),
    ]
    dataset = added(local, saved(tmp_path, "".join(f"{a}\t{b}\tTrue\n" for a, b in sides)))
    hypotheses = [pair.hypothesis for pair, _ in pairs_of(local, dataset)]
    assert hypotheses == ["Y hunt X", "Y has a y in X", "Y rules X", "X make Y", "X chase Y"]
    assert dataset.details["notes"][0].startswith("2 rows have arguments that cannot be matched")


def test_a_pair_and_its_reverse_stay_in_one_split(local, tmp_path):
    rows = [
        {"premise": premise, "hypothesis": hypothesis, "label": 1}
        for n in range(100)
        for premise, hypothesis in ((f"X p{n} Y", f"Y h{n} X"), (f"X h{n} Y", f"Y p{n} X"))
    ]
    dataset = added(local, write_jsonl(tmp_path / "a", rows), "train")
    train, dev = ({pair.premise[3:] for pair, _ in pairs_of(local, dataset, split)} for split in ("train", "dev"))
    assert (len(train), len(dev)) == (85, 15)


def test_unlabelled_pool_stays_whole(db, tmp_path):
    dataset = added(db, write_jsonl(tmp_path / "a", planted_pairs(4500, 0, labelled=False)), "train")
    assert [each.key for each in registry.load_examples(db, dataset, "train")] == list(map(str, range(4500)))


def test_published_counts(tmp_path, shared):
    db = open_database(Settings(tmp_path, data_mirror=shared))
    ((dataset, _),) = catalogue.pull(db, catalogue.entry_named("levy-holt"))
    labels = [[label for _, label in pairs_of(db, dataset, split)] for split in ("train", "dev", "test")]
    pooled = labels[0] + labels[1], labels[2]
    assert [(len(each), each.count("1")) for each in pooled] == [(4388 + 1098, 868 + 217), (12921, 2831)]
