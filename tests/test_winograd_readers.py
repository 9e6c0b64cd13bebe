import gzip
import json

import pytest

from tests.support.data import write_jsonl
from tests.support.reading import saved
from tests.support.winograd import planted_rows
from tracker.datasets import catalogue, registry
from tracker.datasets.formats.name_pools import census_sexes, read_pool
from tracker.errors import UserError
from tracker.settings import Settings
from tracker.storage.query import read_only_query
from tracker.storage.store import open_database

ROWS = [
    {"qID": "a-2", "sentence": "Ann beat José, so _ lost.", "option1": "Ann", "option2": "José", "answer": "2"},
    {"qID": "a-1", "sentence": "Ann beat José, so _ won.", "option1": "Ann", "option2": "José", "answer": "1"},
]
EXPECTED = [(row["qID"], row["sentence"], "Ann", "José", row["answer"], "a") for row in ROWS]
UNANSWERED = [{name: value for name, value in row.items() if name != "answer"} for row in ROWS]
SCHEMA = """<schema><text><txt1>{}</txt1>\n<pron> {} </pron><txt2>{}</txt2></text>
<answers><answer>{}</answer><answer>{}</answer></answers><correctAnswer> {} </correctAnswer></schema>\n"""


@pytest.fixture
def local(tmp_path):
    (tmp_path / "home").mkdir()
    return open_database(Settings(tmp_path / "home"))


def imported(db, *paths, split="dev"):
    ((dataset, _),) = registry.add_datasets(db, "mine", ["winograd"], {split: paths})
    query = "select problem, text, option1, option2, answer, twins from problems where dataset = 'mine'"
    with read_only_query(db, f"{query} and version = {dataset.version} order by problem desc") as (_, rows):
        return [tuple(row) for row in rows]


def test_jsonl_on_both_databases(db, tmp_path):
    assert imported(db, write_jsonl(tmp_path / "dev.jsonl", ROWS)) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        'qID,sentence,option1,option2,answer\na-2,"Ann beat José, so _ lost.",Ann,José,2\n'
        'a-1,"Ann beat José, so _ won.",Ann,José,1\n',
        "\ufeffMy problems\r\n\r\nID;Sentence;Option 1;Option 2;Answer\r\n"
        "a-2;Ann beat José, so\xa0___ lost.;Ann;José;2,0\r\n"
        ";;;;\r\na-1;Ann beat Jose\u0301, so _ won. ; Ann ;José;A\r\n",
        "label\ttext\toption_2\toption_1\tid\njosé\tAnn beat José, so _ lost.\tJosé\tAnn\ta-2\n"
        "Ann\tAnn beat José, so _ won.\tJosé\tAnn\ta-1",
        "\n\n".join(json.dumps({k.upper(): int(v) if k == "answer" else v for k, v in row.items()}) for row in ROWS),
    ],
)
def test_other_ways_to_save_the_same_problems(local, tmp_path, content):
    assert imported(local, saved(tmp_path, content)) == EXPECTED


def test_answers_from_a_labels_file(local, tmp_path):
    problems = write_jsonl(saved(tmp_path / "set", "", "dev.jsonl"), UNANSWERED)
    assert [row[4] for row in imported(local, problems)] == ["", ""]
    assert imported(local, problems, saved(tmp_path, "\ufeff2\r\n\r\n1 \r\n", "gold.lst")) == EXPECTED
    saved(tmp_path / "set", "2\n1\n", "dev-labels.lst")
    assert imported(local, problems) == imported(local, problems.parent) == EXPECTED


@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        (UNANSWERED, "2\n", "fewer answers"),
        (UNANSWERED, "2\n1\n1\n", "more answers"),
        (UNANSWERED, "0\n1\n", "labels.lst, line 1: .*found '0'"),
        (ROWS, "2\n2\n", "line 2: the answer is 2, but line 2 of dev.jsonl says 1"),
    ],
)
def test_labels_that_do_not_fit_are_refused(local, tmp_path, rows, labels, cause):
    with pytest.raises(UserError, match=cause):
        imported(local, write_jsonl(tmp_path / "dev.jsonl", rows), saved(tmp_path, labels, "labels.lst"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sentence": "No blank."}, "has 0"),
        ({"sentence": "_ and _"}, "has 2"),
        ({"sentence": "_" + "a" * 20_000}, "longer than"),
        ({"option2": "Ann"}, "two different"),
        ({"option2": ["x"]}, "must be a string"),
        ({"answer": 0}, "must be 1 or 2"),
        ({"answer": ""}, "which a train example needs"),
    ],
)
def test_bad_row_names_its_line(local, tmp_path, change, cause):
    with pytest.raises(UserError, match=f"train.jsonl, line 2: .*{cause}"):
        imported(local, write_jsonl(tmp_path / "train.jsonl", [ROWS[0], ROWS[1] | change]), split="train")
    assert not registry.all_versions(local)


@pytest.mark.parametrize("with_ids", [True, False])
def test_twins_move_to_dev_together(local, tmp_path, with_ids):
    rows = [row | {"sentence": f"{n // 2} {row['sentence']}"} for n, row in enumerate(planted_rows(100, 0))]
    rows = [row if with_ids else row | {"qID": None} for row in rows]
    ((dataset, _),) = registry.add_datasets(local, "a", ["winograd"], {"train": [write_jsonl(tmp_path / "a", rows)]})
    train, dev = ({e.text.split()[0] for e in registry.load_examples(local, dataset, s)} for s in ("train", "dev"))
    assert (len(train), len(dev), dataset.size("dev")) == (85, 15, 30)


def test_wsc_xml(local, tmp_path):
    schemas = [
        ("The men\xa0feared\n Zoé because", "they", "were small.", "The men", "Zoé", "A."),
        ("Bob saw a man.", "He", "waved at Sam's dog.", "Bob", "a man", "B"),
        ("Emma's mother died, and", "her", "place was taken.", "Emma's", "Emma's mother", "B"),
        ("Ann saw Sue and called", "her", ".", "Ann", "Sue", "B"),
    ]
    content = '<?xml version="1.0" encoding="ISO-8859-1"?>\n<collection>{}</collection>'
    content = content.format("".join(SCHEMA.format(*schema) for schema in schemas)).encode("latin-1")
    for path in (saved(tmp_path, content, "a.xml"), saved(tmp_path, gzip.compress(content), "a.xml.gz")):
        assert [row[:5] for row in reversed(imported(local, path))] == [
            ("1", "The men feared Zoé because _ were small.", "the men", "Zoé", "1"),
            ("2", "Bob saw a man. _ waved at Sam's dog.", "Bob", "A man", "2"),
            ("3", "Emma's mother died, and _'s place was taken.", "Emma", "Emma's mother", "2"),
            ("4", "Ann saw Sue and called _.", "Ann", "Sue", "2"),
        ]
    with pytest.raises(UserError, match="line 8: not valid XML"):
        imported(local, saved(tmp_path, content.replace(b"<answer>Bob", b"<answer><Bob")))
    with pytest.raises(UserError, match=r"line 6: a schema needs .* and 1\."):
        imported(local, saved(tmp_path, content.replace(b"<answer>Bob</answer>", b"")))


def test_published_counts(tmp_path, shared):
    """As the files' own descriptions give them."""
    db = open_database(Settings(tmp_path, data_mirror=shared))
    for name in ("winogrande-debiased", "wsc273"):
        catalogue.pull(db, catalogue.entry_named(name))
    grouped = "count(*), sum(answer = '1'), sum(answer = '2'), count(*) - count(distinct twins) from problems"
    with read_only_query(db, f"select dataset, split, {grouped} group by 1, 2") as (_, rows):
        counts = {row[:2]: row[2:] for row in rows}
    assert counts.pop(("wsc273", "test"))[:3] == (273, 137, 136)
    assert counts == {
        ("winogrande-debiased", "train"): (9248, 4654, 4594, 2011),
        ("winogrande-debiased", "dev"): (1267, 628, 639, 284),
        ("winogrande-debiased", "test"): (1767, 0, 0, 387),
    }
    assert len(imported(db, shared / "wsc273/WSCollection.xml")) == 285
    sexes = census_sexes(catalogue.input_files(db, catalogue.entry_named("names")))
    assert (len(sexes), sexes["Mary"], sexes["James"], sexes["Kim"]) == (4275 + 1219 - 331, "female", "male", "female")


def test_names_file_as_people_save_it(tmp_path):
    content = '\ufeffAnn \r\n\r\nMary  Ann\r\nJose\u0301\r\nAnn\r\n  José\r\n"Tom",\r\n'
    assert read_pool(saved(tmp_path, content)) == {"Ann": "", "Mary Ann": "", "José": "", "Tom": ""}
    assert read_pool(saved(tmp_path, "Name\nAnn\nTom\n")) == {"Ann": "", "Tom": ""}
    table = "Pool\n\nGroup;NAME\nF;Ann\n;\nm;Tom\nf;Sue\n;Kim\n"
    assert read_pool(saved(tmp_path, table)) == {"Ann": "F", "Tom": "m", "Sue": "F", "Kim": ""}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Ann\nAnn\n", "at least two names"),
        ("Ann,female\nTom,male\n", "line 1: this is not one name"),
        ("Ann\nT_m\n", "line 2: 'T_m' cannot be a name"),
        ("name,group\nKim,f\nKim,m\n", "line 3: Kim is in two groups"),
        ("".join(f"N{n}\n" for n in range(5000)), "line 1001: a pool holds at most 1,000"),
    ],
    ids=range(5),
)
def test_bad_names_file(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read_pool(saved(tmp_path, content))
