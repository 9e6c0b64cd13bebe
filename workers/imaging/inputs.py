"""What both jobs take from their run, and how they store pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from PIL import Image

from tracker.analysis.imaging.sheets import Tile, pages
from tracker.analysis.pictures import png
from tracker.datasets.pictures import as_png
from tracker.jobs.imaging import ONE_HOT
from tracker.methods.captions import Cell
from tracker.runs.context import RunContext
from tracker.schema.imaging import stored_images
from workers.imaging.decoder import Pixels
from workers.imaging.gallery import Gallery, Measures
from workers.imaging.vectors import LastTokenVectors, OneHot, SentenceVectors, caption_vectors
from workers.job_tools import device_of

WEIGHTS_FILE = "decoder.safetensors"
_AVERAGED = {
    **{name: name for name in ("mse", "ssim", "delta_e")},
    "colour_accuracy": "colour_correct",
    "object_accuracy": "object_correct",
}


class Subject(NamedTuple):
    """What a picture is asked to show."""

    split: str
    caption: str
    cell: Cell = Cell("", "")
    # Its real picture's place in the gallery.
    real: int | None = None
    word: str | None = None


def encoder_of(context: RunContext, gallery: Gallery) -> OneHot | SentenceVectors | LastTokenVectors:
    if context.spec.model == ONE_HOT:
        return OneHot([gallery.cells[place] for place in gallery.places("train")])
    context.progress("loading the encoder")
    training = context.trainer.params if context.trainer else context.spec.model_dump()
    return caption_vectors(context.loadable_model(), device_of(context), training.get("start_token"))


def model_title(context: RunContext) -> str:
    return Path(str(context.spec.model)).name


def averages(measures: Sequence[Measures]) -> dict[str, float]:
    """Each over the pictures that have it."""
    samples = {metric: [getattr(each, field) for each in measures] for metric, field in _AVERAGED.items()}
    known = {metric: [value for value in sample if value is not None] for metric, sample in samples.items()}
    return {metric: fmean(sample) for metric, sample in known.items() if sample}


def were_seen(gallery: Gallery, subjects: Sequence[Subject]) -> list[bool]:
    train = gallery.places("train")
    captions, cells = {gallery.captions[place] for place in train}, {gallery.cells[place] for place in train}
    return [each.caption in captions or (all(each.cell) and not each.word and each.cell in cells) for each in subjects]


def add_images(
    context: RunContext, gallery: Gallery, subjects: Sequence[Subject], pictures: Pixels, measures: Sequence[Measures]
) -> None:
    """A row and a PNG for each."""
    rows, every = [], zip(subjects, pictures, measures, were_seen(gallery, subjects), strict=True)
    for position, ((split, caption, (colour, object_), real, word), picture, measured, seen) in enumerate(every, 1):
        name, example_id = f"{split}_{position:05}.png", None if real is None else gallery.ids[real]
        context.add_file(name, as_png(Image.fromarray(picture)))
        described = position, split, caption, name, example_id, colour or None, object_ or None, word, int(seen)
        rows.append((*described, *measured))
    context.add_rows(stored_images, rows)


def add_sheet(
    context: RunContext,
    name: str,
    title: str,
    tiles: Mapping[tuple[int, int], Tile],
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> None:
    for number, page in enumerate(pages(title, tiles, rows, columns), 1):
        context.add_file(f"{name}.png" if number == 1 else f"{name}_page_{number}.png", png(page))
