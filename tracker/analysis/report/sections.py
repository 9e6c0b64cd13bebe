"""What the report shows of each study."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa
from matplotlib.figure import Figure

from tracker.analysis import papers
from tracker.analysis.report.blocks import Block, Drawing, Gallery, Heatmap, Picture, Remark, Rows, data_uri
from tracker.analysis.summary import summarise
from tracker.analysis.table import Table
from tracker.analysis.winograd.studies import name_studies, problem_grid
from tracker.runs.marks import marked, marks_of, marks_text
from tracker.runs.queries import listed_ids, rows_of
from tracker.schema.columns import one_of
from tracker.schema.datasets import stored_examples, stored_options, stored_pictures
from tracker.schema.imaging import stored_images
from tracker.schema.results import stored_artifacts
from tracker.schema.runs import runs
from tracker.schema.winograd import influence_queries, stored_influences, stored_problems
from tracker.storage.database import Database

# So that the page stays small enough to send.
_SETTINGS_IN_DETAIL, _GRIDS_A_RUN, _PICTURES_A_RUN, _QUERIES_A_RUN, _EXAMPLES_A_QUERY = 4, 3, 42, 3, 3
_PNG = b"\x89PNG\r\n\x1a\n"


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    question: str
    blocks: list[Block]


def _grids(db: Database, run_ids: Sequence[int]) -> Iterator[Block]:
    for title, results in name_studies(db, None, run_ids).items() if _has_grids(db, run_ids) else ():
        for problem in results.most_sensitive()[:_GRIDS_A_RUN]:
            yield Heatmap.of(problem_grid(db, problem.run_id, problem.problem), title)


def _has_grids(db: Database, run_ids: Sequence[int]) -> bool:
    return bool(db.rows(sa.select(stored_problems.c.run_id).where(one_of(stored_problems.c.run_id, run_ids)).limit(1)))


def _top_examples(db: Database, run_ids: Sequence[int]) -> Iterator[Block]:
    queries, found = influence_queries.c, stored_influences.c
    answer = sa.case((stored_examples.c.label == "1", stored_options.c.option1), else_=stored_options.c.option2)
    top = (
        sa.select(queries.text, found.rank, stored_examples.c.text, answer, found.influence)
        .join_from(
            influence_queries, stored_influences, (found.run_id == queries.run_id) & (found.query == queries.query)
        )
        .join(stored_examples, stored_examples.c.id == found.example_id)
        .join(stored_options, stored_options.c.example_id == found.example_id)
        .where(queries.run_id == run_ids[0], queries.query <= _QUERIES_A_RUN, found.rank <= _EXAMPLES_A_QUERY)
    )
    rows = [
        [asked * (rank == 1), str(rank), text, answer, f"{influence:.3g}"]
        for asked, rank, text, answer, influence in db.rows(top.order_by(found.query, found.rank))
    ]
    header = ["query", "rank", "training example", "its answer", "influence"]
    caption = f"Of {_run_title(db, run_ids[0])}, for its first queries."
    yield Rows("The training examples that help most", caption, header, rows)


def _pictures(db: Database, run_ids: Sequence[int]) -> Iterator[Block]:
    images, files = stored_images.c, stored_artifacts.c
    drawn = (
        sa.select(*images["caption", "split", "mse"], files.content, stored_pictures.c.png)
        .join_from(stored_images, stored_artifacts, (files.run_id == images.run_id) & (files.name == images.artifact))
        .outerjoin(stored_pictures, stored_pictures.c.example_id == images.example_id)
        .where(images.run_id == run_ids[0])
    )
    splits = [row.split for row in db.rows(sa.select(images.split).where(images.run_id == run_ids[0]))]
    # Pictures that were trained on show little, so they stand in only where there are no others.
    for split in [name for name in dict.fromkeys(splits) if name != "train"] or splits[:1]:
        rows = db.rows(drawn.where(images.split == split).order_by(images.position).limit(_PICTURES_A_RUN))
        pictures = [
            Picture(caption, "" if mse is None else f"MSE {mse:.4f}", data_uri(content), real and data_uri(real))
            for caption, _, mse, content, real in rows
        ]
        caption = f"{len(rows)} of the {splits.count(split):,} pictures of run {run_ids[0]}."
        caption += " The small picture is the real one." * any(picture.real for picture in pictures)
        yield Gallery(f"Drawn pictures: {split}", caption, pictures)


def _own_figures(db: Database, run_ids: Sequence[int]) -> Iterator[Block]:
    for file in rows_of(db, stored_artifacts, run_id=run_ids[0], location=None)[:_PICTURES_A_RUN]:
        if file.content.startswith(_PNG):
            yield Drawing(f"{file.name} of {_run_title(db, run_ids[0])}", data_uri(file.content))


def _run_title(db: Database, run_id: int) -> str:
    return marked(f"run {run_id}", marks_text(marks_of(db, [run_id]), [run_id]))


class Study(NamedTuple):
    title: str
    question: str
    kinds: tuple[str, ...]


_STUDIES = {
    "probing": Study("Edge probing", "What do a frozen encoder's layers know, and which of them?", ("edge-probe",)),
    "entailment": Study(
        "Entailment between patterns",
        "In what form should a model be shown two patterns?",
        ("entailment", "entailment-mine"),
    ),
    "winograd": Study(
        "Names in Winograd schemas",
        "Does an answer change with the names, and which training examples are behind that?",
        ("winograd", "perturb", "influence"),
    ),
    "images": Study(
        "Images from sentence vectors",
        "Does a sentence vector hold enough to draw what the sentence says?",
        ("image-train", "image-generate"),
    ),
}
# What is shown of one setting's runs, besides the tables and figures that `papers` has.
_DETAILS: dict[str, Callable[[Database, Sequence[int]], Iterator[Block]]] = {
    "perturb": _grids,
    "influence": _top_examples,
    "image-train": _pictures,
    "image-generate": _pictures,
}
# Their papers' own tables hold all that a summary would.
_NOT_SUMMARISED = ("entailment", "winograd", "perturb", "influence", "image-train", "image-generate")


def sections(db: Database, chosen: sa.ColumnElement[bool]) -> Iterator[Section]:
    settings: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for run in db.rows(sa.select(*runs.c["id", "kind", "setting", "request"]).where(chosen).order_by(runs.c.id)):
        # Shards are pooled, and every influence run has queries of its own.
        params = run.request["params"]
        alike = (
            repr(params | {"shard": None}) if "shard" in params else run.id if run.kind == "influence" else run.setting
        )
        settings[run.kind][str(alike)].append(run.id)
    for anchor, study in _STUDIES.items():
        kinds = [kind for kind in study.kinds if kind in settings]
        blocks = [block for kind in kinds for block in _of_kind(db, kind, list(settings.pop(kind).values()))]
        if kinds:
            yield Section(anchor, study.title, study.question, blocks)
    for number, (kind, groups) in enumerate(settings.items(), 1):
        blocks = list(_of_kind(db, kind, list(groups.values()), _own_figures))
        yield Section(f"kind-{number}", f"Runs of {kind}", "", blocks)


def _of_kind(
    db: Database,
    kind: str,
    groups: Sequence[Sequence[int]],
    otherwise: Callable[[Database, Sequence[int]], Iterator[Block]] | None = None,
) -> Iterator[Block]:
    run_ids = [run_id for group in groups for run_id in group]
    together = papers.across_runs(db, kind, run_ids)
    yield from _exhibits(*together)
    if not (kind in _NOT_SUMMARISED and together[0]) and any((found := summarise(db, run_ids=run_ids)).samples):
        yield Rows.of(f"Summary of the {kind} runs", found.table())
    details = _DETAILS.get(kind, otherwise)
    left_out = {*papers.OF_ONE_SETTING} - {*together[0]}
    for group in groups[:_SETTINGS_IN_DETAIL]:
        yield from _exhibits(*papers.across_runs(db, kind, group, left_out))
        yield from details(db, group) if details else ()
    if (rest := groups[_SETTINGS_IN_DETAIL:]) and (kind in _DETAILS or kind == "edge-probe" or otherwise):
        shown = listed_ids([group[0] for group in groups[:_SETTINGS_IN_DETAIL]])
        yield Remark(
            f"Of {kind}, only runs {shown} are shown in detail. {len(rest):,} more settings are in the tables."
        )


def _exhibits(tables: dict[str, Table], figures: dict[str, Figure]) -> Iterator[Block]:
    """The main table first, and each figure before the table of its numbers. A confusion matrix needs no table."""
    for name in dict.fromkeys([*list(tables)[:1], *figures, *tables]):
        if name in figures:
            yield Drawing.of(papers.FIGURES[name].title, figures[name])
        if name in tables and name != "confusion":
            yield Rows.of(papers.TABLES[name].title, tables[name])
