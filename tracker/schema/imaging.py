"""Pictures that a decoder drew, and the map of its captions."""

import sqlalchemy as sa

from tracker.schema.columns import TEXT, metadata, run_key

MEASURES = ("mse", "ssim", "delta_e", "lightness", "chroma")

stored_images = sa.Table(
    "stored_images",
    metadata,
    run_key(),
    sa.Column("position", sa.Integer, primary_key=True),
    *(sa.Column(name, TEXT, nullable=False) for name in ("split", "caption", "artifact")),
    # The real picture that it is scored against, if there is one.
    sa.Column("example_id", sa.BigInteger),
    *(sa.Column(name, TEXT) for name in ("colour", "object", "word")),
    # Whether training had this caption, or this colour with this object.
    sa.Column("seen", sa.Integer, nullable=False),
    *(sa.Column(name, sa.Double) for name in MEASURES),
    *(sa.Column(name, TEXT) for name in ("nearest_colour", "nearest_object")),
    *(sa.Column(name, sa.Integer) for name in ("colour_correct", "object_correct")),
)

caption_map = sa.Table(
    "caption_map",
    metadata,
    run_key(),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("caption", TEXT, nullable=False),
    sa.Column("cluster", sa.Integer, nullable=False),
    *(sa.Column(name, sa.Double, nullable=False) for name in ("x", "y")),
)
