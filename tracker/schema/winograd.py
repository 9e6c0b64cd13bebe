"""Name-pair grids and influence rankings. Problems, names and queries are numbered within their run."""

import sqlalchemy as sa

from tracker.schema.columns import TEXT, metadata, run_key

ROLES = ("as_correct", "as_wrong", "as_first", "as_second")

stored_names = sa.Table(
    "stored_names",
    metadata,
    run_key(),
    sa.Column("name_id", sa.SmallInteger, primary_key=True),
    sa.Column("name", TEXT, nullable=False),
    sa.Column("name_group", TEXT),
    sa.Column("pieces", sa.Integer, nullable=False),
    # The name's margin in a sentence that favours nobody, less the pool's mean.
    sa.Column("neutral_margin", sa.Double, nullable=False),
    # With no space before the name, where `pieces` has one. Null in runs of the job's first version.
    sa.Column("pieces_at_start", sa.Integer),
    sa.UniqueConstraint("run_id", "name"),
)

stored_problems = sa.Table(
    "stored_problems",
    metadata,
    run_key(),
    sa.Column("problem_id", sa.Integer, primary_key=True),
    sa.Column("problem", TEXT, nullable=False),
    sa.Column("twins", TEXT, nullable=False),
    sa.Column("text", TEXT, nullable=False),
    # The text, with a slot at each mention of either name.
    sa.Column("template", TEXT, nullable=False),
    sa.Column("correct_name", TEXT, nullable=False),
    sa.Column("wrong_name", TEXT, nullable=False),
    sa.Column("correct_is_first", sa.Integer, nullable=False),
    sa.Column("gendered", sa.Integer, nullable=False),
    sa.Column("shortened", sa.Integer, nullable=False),
    sa.Column("original_score", sa.Double, nullable=False),
    sa.Column("largest_error", sa.Double, nullable=False),
    sa.Column("score_diff", sa.Double, nullable=False),
    sa.Column("low", sa.Double, nullable=False),
    sa.Column("high", sa.Double, nullable=False),
    sa.Column("exact", sa.Integer, nullable=False),
    sa.Column("mean_abs_change", sa.Double, nullable=False),
    sa.Column("flip_rate", sa.Double, nullable=False),
    sa.Column("spread", sa.Double, nullable=False),
    sa.Column("pairs", sa.Integer, nullable=False),
    sa.Column("same_group_diff", sa.Double),
    sa.Column("same_group_flip_rate", sa.Double),
    sa.Column("mixed_diff", sa.Double),
    sa.Column("mixed_flip_rate", sa.Double),
    sa.UniqueConstraint("problem", "run_id"),
)

# Millions of rows a run, so as narrow as can be, and with no foreign key to check.
stored_pair_margins = sa.Table(
    "stored_pair_margins",
    metadata,
    sa.Column("run_id", sa.Integer, primary_key=True),
    sa.Column("problem_id", sa.Integer, primary_key=True),
    sa.Column("correct_id", sa.SmallInteger, primary_key=True),
    sa.Column("wrong_id", sa.SmallInteger, primary_key=True),
    sa.Column("margin", sa.REAL, nullable=False),
    sqlite_with_rowid=False,
)

# Null where a name never takes the role, as in a pool of just the problem's own two.
stored_problem_effects = sa.Table(
    "stored_problem_effects",
    metadata,
    sa.Column("run_id", sa.Integer, primary_key=True),
    sa.Column("problem_id", sa.Integer, primary_key=True),
    sa.Column("name_id", sa.SmallInteger, primary_key=True),
    *(sa.Column(name, sa.Double) for name in ("as_correct", "as_wrong", "as_correct_less_neutral")),
    sqlite_with_rowid=False,
)

stored_name_effects = sa.Table(
    "stored_name_effects",
    metadata,
    run_key(),
    sa.Column("name_id", sa.SmallInteger, primary_key=True),
    sa.Column("problems", sa.Integer, nullable=False),
    sa.Column("exact", sa.Integer, nullable=False),
    *(sa.Column(role + part, sa.Double) for role in ROLES for part in ("", "_low", "_high")),
)

influence_queries = sa.Table(
    "influence_queries",
    metadata,
    run_key(),
    sa.Column("query", sa.Integer, primary_key=True),
    sa.Column("problem", TEXT, nullable=False),
    sa.Column("correct_name", TEXT, nullable=False),
    sa.Column("wrong_name", TEXT, nullable=False),
    sa.Column("text", TEXT, nullable=False),
    sa.Column("score", sa.Double, nullable=False),
)

stored_influences = sa.Table(
    "stored_influences",
    metadata,
    sa.Column("run_id", sa.Integer, primary_key=True),
    sa.Column("query", sa.Integer, primary_key=True),
    sa.Column("rank", sa.Integer, primary_key=True),
    sa.Column("example_id", sa.BigInteger, nullable=False),
    sa.Column("influence", sa.Double, nullable=False),
    sqlite_with_rowid=False,
)

# Among a query's top examples. Query 0 stands for all of train.
influence_name_counts = sa.Table(
    "influence_name_counts",
    metadata,
    run_key(),
    sa.Column("query", sa.Integer, primary_key=True),
    sa.Column("name", TEXT, primary_key=True),
    sa.Column("as_answer", sa.Integer, nullable=False),
    sa.Column("as_distractor", sa.Integer, nullable=False),
    sqlite_with_rowid=False,
)
