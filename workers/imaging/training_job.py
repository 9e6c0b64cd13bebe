"""Joins the decoder's training and its measures to an `image-train` run."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from safetensors.torch import save_file
from sklearn.metrics import adjusted_rand_score

from tracker.analysis.imaging import drawing
from tracker.analysis.imaging.sheets import Tile, pages
from tracker.analysis.pictures import png
from tracker.datasets.records import SPLITS
from tracker.jobs.imaging import ONE_HOT, ImageTrainSpec
from tracker.methods.captions import HELD_OUT, Cell, held_out_cells
from tracker.runs.context import RunContext
from tracker.schema.imaging import caption_map
from tracker.schema.results import metric_history
from workers.imaging import inputs
from workers.imaging.caption_map import LEAST_CAPTIONS, clusters_and_points
from workers.imaging.decoder import Decoder, Pixels
from workers.imaging.fitting import fit, new_decoder
from workers.imaging.gallery import Gallery, Measures, mean_squared_error
from workers.imaging.inputs import Subject
from workers.job_tools import device_of, training_precision
from workers.models.finetuning import Recipe

_SAMPLE_SHEETS, _SAMPLES_A_SPLIT, _COMPARED_A_ROW, _COMPARED = 6, 8, 10, 30
_VALIDATED = 256


def run(spec: ImageTrainSpec, context: RunContext) -> None:
    gallery = _gallery(spec, context)
    vectors = inputs.encoder_of(context, gallery)(gallery.captions, gallery.cells, context.note)
    decoder = _trained(spec, context, gallery, vectors)
    context.progress("scoring")
    pictures, everything = decoder.draw(vectors), range(len(vectors))
    measures = gallery.measure(pictures, gallery.cells, everything)
    subjects = list(map(Subject, gallery.splits, gallery.captions, gallery.cells, everything))
    inputs.add_images(context, gallery, subjects, pictures, measures)
    for split in dict.fromkeys(gallery.splits):
        context.add_metrics(split, inputs.averages([measures[place] for place in gallery.places(split)]))
        _add_colour_errors(context, gallery, split, measures)
        if split != "train":
            _add_baselines(context, gallery, split, vectors, pictures)
    if spec.model != ONE_HOT:
        _add_map(spec, context, gallery, vectors)
    curves = defaultdict(list)
    for point in context.committed(metric_history):
        if point.name != "lr":
            curves[point.split].append((point.step, point.value))
    context.add_file("loss.png", png(drawing.loss_figure(_title(context), curves)))
    context.add_model(lambda folder: save_file(decoder.cpu().state_dict(), folder / inputs.WEIGHTS_FILE))


def _gallery(spec: ImageTrainSpec, context: RunContext) -> Gallery:
    placed = [(split, example) for split in SPLITS for example in context.examples(split)]
    cells = {Cell(*example.parts[:2]) for split, example in placed if split == "train"}
    held = held_out_cells(cells, spec.hold_out)
    counts = Counter(cell.object for cell in held)
    if short := sum(counts[name] < spec.hold_out for name in {cell.object for cell in cells}):
        context.note(
            f"{short:,} objects have fewer than {spec.hold_out} held out, so that all colours and objects stay."
        )
    splits = [HELD_OUT if split == "train" and Cell(*each.parts[:2]) in held else split for split, each in placed]
    return Gallery([example for _, example in placed], splits)


def _trained(spec: ImageTrainSpec, context: RunContext, gallery: Gallery, vectors: torch.Tensor) -> Decoder:
    decoder, train = new_decoder(vectors.shape[1], spec.seed).to(device_of(context)), gallery.places("train")
    split = HELD_OUT if spec.hold_out else "dev"
    validated = _spread(gallery.places(split), _VALIDATED)
    sheet_epochs = {math.ceil(spec.epochs * (number / _SAMPLE_SHEETS) ** 2) for number in range(1, _SAMPLE_SHEETS + 1)}

    def after_epoch(epoch: int) -> dict[str, float]:
        if epoch in sheet_epochs:
            _commit_samples(context, gallery, ("train", split), decoder, vectors, epoch)
        if not validated:
            return {}
        return {"mse": mean_squared_error(decoder.draw(vectors[validated]), gallery.pictures[validated])}

    recipe = Recipe(spec.seed, spec.lr, spec.batch_size, spec.epochs, training_precision(context, spec.precision))
    steps = fit(decoder, vectors[train], gallery.pictures[train], after_epoch, split, recipe, context)
    context.add_metrics("train", {"steps": steps, "parameters": sum(map(torch.numel, decoder.parameters()))})
    return decoder


def _commit_samples(
    context: RunContext, gallery: Gallery, splits: Sequence[str], decoder: Decoder, vectors: torch.Tensor, epoch: int
) -> None:
    tiles: dict[tuple[int, int], Tile] = {}
    rows: list[str] = []
    for split in splits:
        if places := _spread(gallery.places(split), _SAMPLES_A_SPLIT):
            for column, (place, drawn) in enumerate(zip(places, decoder.draw(vectors[places]), strict=True)):
                tiles[len(rows), column] = Tile(gallery.pictures[place])
                tiles[len(rows) + 1, column] = Tile(drawn, gallery.captions[place])
            rows += [f"{split}: real", "drawn"]
    sheet = next(pages(f"{_title(context)}, after epoch {epoch}", tiles, rows))
    context.commit_file(f"epoch_{epoch:04}.png", png(sheet))


def _add_baselines(context: RunContext, gallery: Gallery, split: str, vectors: torch.Tensor, drawn: Pixels) -> None:
    places = gallery.places(split)
    baselines = gallery.baselines(places, vectors)
    for name, pictures in baselines.items():
        found = inputs.averages(gallery.measure(pictures, [gallery.cells[place] for place in places], places))
        context.add_metrics(split, {f"{name}_{metric}": value for metric, value in found.items()})
    kinds = {"real": gallery.pictures[places], "nearest caption": baselines["nearest_caption"], "drawn": drawn[places]}
    tiles, shown = {}, _spread(range(len(places)), _COMPARED)
    for number, at in enumerate(shown):
        band, column = divmod(number, _COMPARED_A_ROW)
        for row, (kind, pictures) in enumerate(kinds.items(), band * len(kinds)):
            tiles[row, column] = Tile(pictures[at], gallery.captions[places[at]] if kind == "drawn" else "")
    rows = [*kinds] * math.ceil(len(shown) / _COMPARED_A_ROW)
    inputs.add_sheet(context, f"compared_{split}", f"{_title(context)}, {split}", tiles, rows)


def _add_colour_errors(context: RunContext, gallery: Gallery, split: str, measures: Sequence[Measures]) -> None:
    counts, by_colour = Counter(gallery.cells[place].colour for place in gallery.places("train")), defaultdict(list)
    for place in gallery.places(split):
        if colour := gallery.cells[place].colour:
            by_colour[colour].append(measures[place])
    found = {
        colour: inputs.averages(some) | {"support": len(some), "train_count": counts[colour]}
        for colour, some in by_colour.items()
    }
    context.add_label_metrics(split, found)
    if found and split != "train":
        points = {colour: (each["train_count"], each["delta_e"]) for colour, each in found.items()}
        figure = drawing.colour_error_figure({f"{_title(context)}, {split}": points})
        context.add_file(f"colour_error_{split}.png", png(figure))


def _add_map(spec: ImageTrainSpec, context: RunContext, gallery: Gallery, vectors: torch.Tensor) -> None:
    places = {caption: place for place, caption in enumerate(gallery.captions)}
    if len(places) < LEAST_CAPTIONS:
        context.note(f"With fewer than {LEAST_CAPTIONS} different captions, there is no map.")
        return
    context.progress("mapping the captions")
    attributes = dict(zip(Cell._fields, zip(*(gallery.cells[at] for at in places.values()), strict=True), strict=True))
    by_default = len(set(attributes["object"])) if all(attributes["object"]) else round(math.sqrt(len(places) / 2))
    clusters, points = clusters_and_points(vectors[list(places.values())].numpy(), spec.clusters or by_default)
    context.add_rows(caption_map, zip(range(len(places)), places, clusters, *points.T.tolist(), strict=True))
    agreement = {what: adjusted_rand_score(names, clusters) for what, names in attributes.items() if all(names)}
    context.add_metrics("map", {f"{what}_rand_index": value for what, value in agreement.items()})
    figure = drawing.map_figure(
        _title(context), list(places), clusters, points, gallery.pictures[list(places.values())]
    )
    context.add_file("map.png", png(figure))


def _spread(places: Sequence[int], count: int) -> list[int]:
    return [places[at] for at in np.linspace(0, len(places), min(count, len(places)), endpoint=False, dtype=int)]


def _title(context: RunContext) -> str:
    return f"{inputs.model_title(context)} on {context.spec.dataset}"
