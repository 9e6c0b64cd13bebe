"""Draws an `image-generate` run's prompts, sheet and series with its parent's decoder."""

import json
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from safetensors.torch import load_file

from tracker.analysis.imaging.drawing import degrees_figure
from tracker.analysis.imaging.results import Shade, shade_changes
from tracker.analysis.imaging.sheets import Tile
from tracker.analysis.pictures import png
from tracker.datasets.records import SPLITS
from tracker.errors import TrackerError
from tracker.jobs.imaging import ONE_HOT, ImageGenerateSpec
from tracker.methods.captions import Cell, qualified, recoloured
from tracker.runs.context import RunContext
from tracker.schema.imaging import stored_images
from workers.imaging import inputs
from workers.imaging.decoder import Decoder, Pixels
from workers.imaging.gallery import Gallery, Measures
from workers.imaging.inputs import Subject
from workers.job_tools import Tally, device_of
from workers.models.kernels import keep_freed_memory

_PROMPTS_A_ROW, _DRAWN_AT_ONCE = 8, 128


def run(spec: ImageGenerateSpec, context: RunContext) -> None:
    gallery = _parents_gallery(context)
    parts = {
        "prompt": _prompts(spec, context, gallery),
        "sheet": list(_cells(context, gallery)) if spec.sheet else [],
        "degree": list(_series(spec, gallery)) if spec.degree else [],
    }
    subjects = [subject for some in parts.values() for subject in some]
    pictures = _drawn(context, gallery, subjects)
    context.progress("measuring")
    measures: list[Measures] = []
    for name, some in parts.items():
        if some:
            own = pictures[len(measures) : len(measures) + len(some)]
            # One outline for a whole series, so that its lightness and chroma are of the same pixels.
            outline = _first_of(gallery, some[0].cell.object) if name == "degree" else None
            found = gallery.measure(own, [each.cell for each in some], [each.real for each in some], outline)
            _SHOWN[name](context, gallery, some, own, found)
            measures += found
    inputs.add_images(context, gallery, subjects, pictures, measures)
    context.add_metrics("generated", {"pictures": len(subjects)})


def _parents_gallery(context: RunContext) -> Gallery:
    (trainer,) = context.ancestors
    assert trainer.dataset
    splits = {row.example_id: row.split for row in context.committed(stored_images, run_id=trainer.id)}
    limit = trainer.params.get("limit")
    examples = [example for split in SPLITS for example in context.examples_of(trainer.dataset, split, limit)]
    return Gallery(examples, [splits[example.id] for example in examples])


def _drawn(context: RunContext, gallery: Gallery, subjects: Sequence[Subject]) -> Pixels:
    encoder = inputs.encoder_of(context, gallery)
    vectors = encoder([each.caption for each in subjects], [each.cell for each in subjects], context.note)
    decoder = Decoder(vectors.shape[1]).eval().to(device_of(context))
    with context.parent_model() as folder:
        decoder.load_state_dict(load_file(folder / inputs.WEIGHTS_FILE))
    keep_freed_memory()
    pictures, advance = [], Tally(context, "drawing", len(subjects))
    for some in vectors.split(_DRAWN_AT_ONCE):
        pictures.append(decoder.draw(some))
        advance(len(some))
    return np.concatenate(pictures)


def _prompts(spec: ImageGenerateSpec, context: RunContext, gallery: Gallery) -> list[Subject]:
    of_file = json.loads(context.input_file(spec.prompts)) if spec.prompts else []
    prompts = list(dict.fromkeys([*(spec.prompt or ()), *of_file]))
    if spec.limit and spec.limit < len(prompts):
        context.note(f"--limit keeps the first {spec.limit:,} of the {len(prompts):,} prompts.")
    reals = {caption: place for place, caption in reversed(list(enumerate(gallery.captions)))}
    return [
        Subject("prompt", text, gallery.cells[reals[text]], reals[text]) if text in reals else Subject("prompt", text)
        for text in prompts[: spec.limit]
    ]


def _axes(gallery: Gallery) -> tuple[list[str], list[str]]:
    """Training's colours and objects."""
    colours, objects = zip(*(gallery.cells[place] for place in gallery.places("train")), strict=True)
    return list(dict.fromkeys(colours)), list(dict.fromkeys(objects))


def _first_of(gallery: Gallery, name: str) -> int | None:
    """The first training picture of an object whose caption spells its colour."""
    of_object = (place for place in gallery.places("train") if gallery.cells[place].object == name)
    return next((at for at in of_object if recoloured(gallery.captions[at], gallery.cells[at], "any")), None)


def _cells(context: RunContext, gallery: Gallery) -> Iterator[Subject]:
    """A pair without a picture takes the caption of its object in another colour."""
    reals = {cell: place for place, cell in reversed(list(enumerate(gallery.cells)))}
    colours, objects = _axes(gallery)
    for name in objects:
        model = _first_of(gallery, name)
        for cell in (Cell(colour, name) for colour in colours):
            if cell in reals:
                yield Subject("sheet", gallery.captions[reals[cell]], cell, reals[cell])
            elif model is not None:
                yield Subject("sheet", _in_colour(gallery, model, cell.colour), cell)
            else:
                context.note("Some cells are empty: they have no picture, and their object's captions spell no colour.")


def _series(spec: ImageGenerateSpec, gallery: Gallery) -> Iterator[Subject]:
    """Each colour as it is, and then with each word."""
    assert spec.degree and spec.object
    model = _first_of(gallery, spec.object)
    if model is None:
        raise TrackerError(f"No caption of {spec.object} that was trained on spells its colour. Try another --object.")
    for colour, word in product(_axes(gallery)[0], ["", *spec.degree.split(",")]):
        caption = _in_colour(gallery, model, qualified(word, colour) if word else colour)
        yield Subject("degree", caption, Cell(colour, spec.object), word=word)


def _in_colour(gallery: Gallery, place: int, colour: str) -> str:
    return str(recoloured(gallery.captions[place], gallery.cells[place], colour))


def _show_prompts(
    context: RunContext, gallery: Gallery, subjects: Sequence[Subject], pictures: Pixels, _: Sequence[Measures]
) -> None:
    tiles = {divmod(at, _PROMPTS_A_ROW): Tile(pictures[at], each.caption) for at, each in enumerate(subjects)}
    inputs.add_sheet(context, "prompts", _title(context), tiles)


def _show_cells(
    context: RunContext, gallery: Gallery, subjects: Sequence[Subject], pictures: Pixels, measures: Sequence[Measures]
) -> None:
    (colours, objects), seen = _axes(gallery), inputs.were_seen(gallery, subjects)
    tiles = {
        (objects.index(each.cell.object), colours.index(each.cell.colour)): Tile(pictures[at], marked=not seen[at])
        for at, each in enumerate(subjects)
    }
    inputs.add_sheet(
        context, "sheet", f"{_title(context)}. Framed pairs were not in training.", tiles, objects, colours
    )
    # Only these can be judged by the nearest real picture, which for the others cannot be of the right pair.
    judged = [measures[at] for at, each in enumerate(subjects) if not seen[at] and each.real is not None]
    context.add_metrics(
        "sheet", {"unseen": seen.count(False)} | {f"unseen_{k}": v for k, v in inputs.averages(judged).items()}
    )


def _show_series(
    context: RunContext, gallery: Gallery, subjects: Sequence[Subject], pictures: Pixels, measures: Sequence[Measures]
) -> None:
    if context.spec.model == ONE_HOT:
        context.note("The control reads no word of degree, so each colour's pictures are all the same.")
    words = list(dict.fromkeys(each.word or "" for each in subjects))
    shades = [Shade(s.cell, s.word or "", m.lightness, m.chroma) for s, m in zip(subjects, measures, strict=True)]
    tiles = {
        divmod(at, len(words))[::-1]: Tile(pictures[at], f"L* {shade.lightness:.0f}, C* {shade.chroma:.0f}")
        for at, shade in enumerate(shades)
    }
    title = f"{_title(context)}: {subjects[0].cell.object}"
    inputs.add_sheet(context, "degrees", title, tiles, ["no word", *words[1:]], _axes(gallery)[0])
    changes = shade_changes(shades)
    context.add_label_metrics("degree", {word: change.means for word, change in changes.items()})
    context.add_file("degree_changes.png", png(degrees_figure({title: changes})))


def _title(context: RunContext) -> str:
    return f"{inputs.model_title(context)}, run {context.spec.from_run}"


_SHOWN = {"prompt": _show_prompts, "sheet": _show_cells, "degree": _show_series}
