"""The manual against the product. Its SQL recipes are run with the jobs that they query."""

import re

import pytest

from tests.support.docs import DOCS, code_blocks
from tests.support.reading import read, saved, targets
from tracker.datasets import catalogue
from tracker.jobs.registry import spec_class
from tracker.jobs.spec import option_name
from tracker.runs.study import read_study


@pytest.mark.parametrize(
    ("kind", "page"),
    [
        ("edge-probe", "edge-probing.md"),
        *((kind, "winograd.md") for kind in ("winograd", "perturb", "influence")),
        *((kind, "entailment.md") for kind in ("entailment", "entailment-mine")),
        *((kind, "images.md") for kind in ("image-train", "image-generate")),
    ],
)
def test_options_are_documented_as_the_spec_describes_them(kind, page):
    text = (DOCS / page).read_text("utf-8").replace("\\|", "|")
    for name, field in spec_class(kind).model_fields.items():
        default = "" if field.default is None or field.default is False else f"`{field.default}`"
        assert f"| `{option_name(name)}` | {default} | {field.description} |" in text


def test_every_corpus_is_listed_with_its_licence():
    page = (DOCS / "data.md").read_text("utf-8")
    for name, entry in catalogue.entries().items():
        assert re.search(rf"\| `{name}` \|.*{re.escape(entry.licence)}", page), name


def test_examples_read(tmp_path):
    jobs = read_study(saved(tmp_path, code_blocks("runs.md", "toml")[0], "study.toml"))
    assert [job.after for job in jobs] == [[], ["fit"]]
    assert targets(saved(tmp_path, code_blocks("data.md", "csv")[0])) == [
        ("frost", "cracks", "cause"),
        ("cat", "the dog", "agent|animate"),
    ]
    assert [key for key, *_ in read(saved(tmp_path, code_blocks("data.md", "csv")[1]), "winograd")] == ["p-1", "p-2"]
    as_json, as_table = code_blocks("data.md", "json")[0], code_blocks("data.md", "csv")[2]
    assert read(saved(tmp_path, as_json), "entailment") == read(saved(tmp_path, as_table), "entailment") != []


def test_links_lead_somewhere():
    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        for link in re.findall(r"]\(([^)#:]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
