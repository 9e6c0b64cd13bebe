"""Numbers for what the paper judged by eye."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from tracker.analysis.imaging.results import Change, Trained
from tracker.analysis.summary import moments
from tracker.analysis.table import Listing
from tracker.errors import UserError

_FORMS = {
    "mse": "{:.5f}",
    "ssim": "{:.3f}",
    "delta_e": "{:.1f}",
    "colour_accuracy": "{:.0%}",
    "object_accuracy": "{:.0%}",
}
_PREFIXES = {
    "decoder": "",
    "nearest caption": "nearest_caption_",
    "same object": "same_object_",
    "mean picture": "mean_picture_",
}


def images(settings: Sequence[Trained]) -> Listing:
    records = [
        {"model": each.model, "dataset": each.group.dataset, "split": split, "drawn_by": drawn_by}
        | {name: _mean(each.metrics.get((split, prefix + name))) for name in _FORMS}
        | {"mse_sd": moments(each.metrics[split, f"{prefix}mse"]).sd, "n": len(each.group.run_ids)}
        for each in settings
        for split in each.splits
        for drawn_by, prefix in _PREFIXES.items()
        if (split, f"{prefix}mse") in each.metrics
    ]
    caption = "Means of n seeds. The accuracies are those of the real picture nearest to each drawn one."
    return Listing(caption, records, _FORMS | {"mse_sd": "{:.5f}"})


def colours(settings: Sequence[Trained]) -> Listing:
    forms = {"train_count": "{:.0f}", "support": "{:.0f}", "delta_e": "{:.1f}", "colour_accuracy": "{:.0%}"}
    records = [
        {"model": each.model, "dataset": each.group.dataset, "split": split, "colour": colour}
        | {name: fmean(each.by_colour[split, colour, name]) for name in forms}
        for each in settings
        for split in each.splits
        for colour in each.colours(split)
    ]
    if not records:
        raise UserError("The pictures of these runs have no colours.")
    return Listing("CIEDE2000 on the object, against each colour's count of training pictures.", records, forms)


def degrees(series: Mapping[str, Mapping[str, Change]]) -> Listing:
    records: list[dict[str, Any]] = [
        {"decoder": title, "word": word, **change.means}
        | {f"{name}_sd": moments(sample).sd for name, sample in change._asdict().items()}
        | {"lighter": sum(each > 0 for each in change.lightness), "pictures": len(change.lightness)}
        for title, changes in series.items()
        for word, change in changes.items()
    ]
    forms = {"lightness_change": "{:+.1f}", "chroma_change": "{:+.1f}", "lightness_sd": "{:.1f}", "chroma_sd": "{:.1f}"}
    return Listing("What a word adds to the object's CIELAB lightness and chroma, over the colours.", records, forms)


def _mean(sample: Sequence[float] | None) -> float | None:
    return fmean(sample) if sample else None
