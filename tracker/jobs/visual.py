"""Settling, at submit, what a vision-and-language model is shown."""

from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from tracker.datasets import catalogue
from tracker.errors import UserError
from tracker.jobs.spec import Submission
from tracker.models.pinning import FEATURE_WIDTH_FIELDS, Model
from tracker.storage.stored_files import store_input

_DETECTOR_WIDTH = 2048


def settle_visual_input(
    submission: Submission, model: Model, config: dict[str, Any], visual: str | None, features: Path | None
) -> tuple[str | None, str | None]:
    """The visual input's name, and the sha256 under which its regions are carried to workers."""
    if model.architecture not in FEATURE_WIDTH_FIELDS:
        for option, value in (("--visual", visual), ("--features", features)):
            if value:
                submission.say(f"{option} does not apply to {model.name}, so its runs leave it out.")
        return None, None
    visual = visual or "black"
    if visual == "mean" and features is None:
        raise UserError("--visual mean averages a file of image features. Name it with --features FILE.")
    if visual in ("zeros", "none"):
        if features:
            submission.say(f"--features does not apply to --visual {visual}, so those runs leave it out.")
        return visual, None
    sha256, width = submission.once(("regions", visual, features), lambda: _carry(submission, visual, features))
    expected = config.get(FEATURE_WIDTH_FIELDS[model.architecture], _DETECTOR_WIDTH)
    if width != expected:
        raise UserError(
            f"{model.name} takes {expected} features a region, but the '{visual}' input has {width}. "
            "Give features of its own detector with --visual mean --features FILE, or use --visual zeros."
        )
    return visual, sha256


def _carry(submission: Submission, visual: str, features: Path | None) -> tuple[str, int]:
    # NumPy is slow to import, and text models do without it.
    from tracker.datasets.formats.image_features import black_image, mean_image

    regions = None
    if features:
        regions = mean_image(features) if visual == "mean" else black_image(features)
        if regions is None:
            submission.say(f"{features} has no black image, so --visual black uses the catalogue's.")
    if regions is None:
        with NamedTemporaryFile() as file:
            Path(file.name).write_bytes(catalogue.input_files(submission.db, catalogue.entry_named("black-image"))[0])
            regions = black_image(Path(file.name))
    assert regions is not None
    return store_input(submission.db, regions.to_bytes()), regions.features.shape[1]
