"""What holds for every reader: re-saved files give the clean file's examples, and damaged ones a message."""

import gzip
import json
import unicodedata
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.reading import saved
from tests.test_readers import CLEAN as SEMEVAL
from tests.test_table_readers import SPR, treebank
from tests.test_winograd_readers import ROWS, SCHEMA
from tests.test_word_readers import BIO, CONLLU, ONTONOTES, PTB
from tracker.datasets.formats import READERS, choose_reader, predictions
from tracker.datasets.formats.name_pools import read_pool
from tracker.datasets.formats.prompts import read_prompts
from tracker.datasets.formats.reading import Reading
from tracker.errors import UserError
from tracker.runs.study import read_study


def as_json(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_table(*rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in (rows[0], *(each.values() for each in rows)))


PAIR = {"premise": "X läuft in Y", "hypothesis": "Y holds X", "nouns": "Zoë/Köln", "label": 1}
PICTURE, TEXT = {"file": "a.png", "caption": "a café"}, {"text": "a café", "label": "good"}
WSC = f"<collection>\n{SCHEMA.format('Zoë beat Ann, so', 'she', 'won.', 'Zoë', 'Ann', 'A')}</collection>\n"
# Each reader's task, and a file.
SAMPLES = {
    "conllu": ("dependencies", CONLLU),
    "conll2012": ("srl", ONTONOTES),
    "ptb": ("constituents", PTB + "\n"),
    "bio": ("entities", BIO),
    "ontogum": ("coref", "# begin document \n0\tZoë\t(1)\n1\tShe\t(1)\n# end document\n"),
    "spr2": ("spr", SPR),
    "semeval": ("relations", SEMEVAL),
    "jiant": ("spans", as_json({"text": "a café", "targets": [{"span1": [1, 2], "label": "é"}]})),
    "table": ("spans", as_table({"text": "a café", "span1": "café", "label": "N"})),
    "winogrande": ("winograd", as_json(*ROWS)),
    "winograd-table": ("winograd", as_table(*ROWS)),
    "wsc": ("winograd", WSC),
    "pairs": ("entailment", as_json(PAIR)),
    "pairs-table": ("entailment", as_table(PAIR)),
    "levy-holt": ("entailment", "Zoë,is in,Köln\tZoë,lives in,Köln\tTrue\n"),
    "captions": ("captions", as_json(PICTURE)),
    "captions-table": ("captions", as_table(PICTURE)),
    "texts": ("classification", as_json(TEXT)),
    "texts-table": ("classification", as_table(TEXT)),
    "predictions": (
        lambda path: predictions.read(path).rows,
        as_table({"id": "é", "label": 1, "pred": 0, "score": 0.5}),
    ),
    "names": (read_pool, as_table({"name": "Zoë", "group": "f"}, {"name": "José", "group": "m"})),
    "prompts": (read_prompts, as_table({"id": 1, "prompt": "a café"})),
    "study": (read_study, 'experiment = "café"\n\n[[job]]\nkind = "edge-probe"\nlr = [0.5, 1]\n'),
}
TABLES = ("spr2", "table", "predictions", "names", "prompts", *(name for name in SAMPLES if name.endswith("-table")))
SAVED_AS = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "blank rows": lambda text: f"\n\n{text}\n \n\n",
    "no last newline": str.rstrip,
    "gzipped": lambda text: gzip.compress(text.encode()),
}


def header_changed(text, change):
    header, rest = text.split("\n", 1)
    return "\t".join(map(change, header.split("\t"))) + "\n" + rest


def with_semicolons(text):
    rows = ([f'"{cell}"' if ";" in cell else cell for cell in line.split("\t")] for line in text.split("\n"))
    return "\n".join(map(";".join, rows)).replace("0.5", "0,5")


TABLE_SAVED_AS = {
    "semicolons and decimal commas": with_semicolons,
    "header in capitals, with spaces": lambda text: header_changed(text, lambda name: f" {name.upper()} "),
    "title": lambda text: f"Results of March\n\n{text}",
    "header again, as after cat": lambda text: text + text.partition("\n")[0],
    "empty rows": lambda text: text.replace("\n", "\n\t\t\n"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the files that some formats refer to."""
    folder = tmp_path_factory.mktemp("readers") / "my data" / "new (2)"
    saved(folder, treebank("Go", "Ann 's running"), "ud/ud.conllu")
    saved(folder, "(S (N Zoë) (P She))", "const/doc.ptb")
    Image.new("RGB", (4, 4)).save(folder / "a.png")
    return folder


def read(folder, name, content):
    """Without the numbers of lines."""
    task, path = SAMPLES[name][0], saved(folder, content, "doc.conll" + ".gz" * isinstance(content, bytes))
    if name == "study":
        return [replace(job, experiments=job.experiments[:1]) for job in task(path)]
    if name == "predictions":
        return [row[:-1] for row in task(path)]
    if callable(task):
        return task(path)
    return [record[1:] for record in READERS[choose_reader(path, None, task)].read(path, Reading(task))]


def test_every_reader_has_a_sample(folder):
    for name in READERS.keys() - {"wsc273"}:
        assert choose_reader(saved(folder, SAMPLES[name][1]), None, SAMPLES[name][0]) == name


@pytest.mark.parametrize("name", SAMPLES)
def test_resaved_file_gives_the_clean_ones_result(folder, name):
    clean = SAMPLES[name][1]
    expected = read(folder, name, clean)
    assert expected
    for form, resave in (SAVED_AS | (TABLE_SAVED_AS if name in TABLES else {})).items():
        assert read(folder, name, resave(clean)) == expected, form


@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - {*TABLES}))
def test_title_above_other_formats_is_passed_over_or_refused(folder, name):
    clean = SAMPLES[name][1]
    try:
        assert read(folder, name, f"Results of March\n\n{clean}") == read(folder, name, clean)
    except UserError as error:
        assert "line 1" in str(error)


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=80)
@given(
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 9), st.text("\t\n ,;\"'()[]{}<>/\\|*-_:=#&.019aXY\0", max_size=3)),
        min_size=1,
        max_size=3,
    )
)
def test_damaged_file_is_read_or_refused_by_name(folder, name, damages):
    content = SAMPLES[name][1]
    for share, cut, added in damages:
        place = int(share * len(content))
        content = content[:place] + added + content[place + cut :]
    try:
        found = read(folder, name, content)
    except UserError as error:
        assert "doc.conll" in str(error)
    else:
        for _, text, targets, *_ in found if name in READERS else ():
            assert all(0 <= start < end <= len(text) for target in targets for start, end in target.spans)
