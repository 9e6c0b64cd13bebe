"""Winograd problems, name-pair grids and influence rankings."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
BIG_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

PAIRS = """
    FROM stored_problems p
    JOIN stored_pair_margins m ON m.run_id = p.run_id AND m.problem_id = p.problem_id
    JOIN stored_names c ON c.run_id = p.run_id AND c.name_id = m.correct_id
    JOIN stored_names w ON w.run_id = p.run_id AND w.name_id = m.wrong_id
"""

VIEWS = {
    "problems": """
        SELECT d.name AS dataset, d.version, e.split, e.example AS problem, e.text, o.option1, o.option2,
               e.label AS answer, o.twins
        FROM stored_options o
        JOIN stored_examples e ON e.id = o.example_id
        JOIN datasets d ON d.id = e.dataset_id
    """,
    "name_pools": "SELECT run_id, name, name_group, pieces, neutral_margin FROM stored_names",
    "perturbations": f"""
        SELECT p.run_id, p.problem, c.name AS correct_name, w.name AS wrong_name,
               replace(replace(p.template, '\ufdd0', c.name), '\ufdd1', w.name) AS text
        {PAIRS}
    """,
    # PostgreSQL's exp fails where SQLite's would overflow.
    "name_pair_scores": f"""
        SELECT p.run_id, p.problem, c.name AS correct_name, w.name AS wrong_name,
               CAST(m.margin AS DOUBLE PRECISION) AS margin,
               CASE WHEN m.margin > 700 THEN 1 WHEN m.margin < -700 THEN 0
                    ELSE 1 / (1 + exp(-CAST(m.margin AS DOUBLE PRECISION))) END AS score,
               p.original_score, p.exact
        {PAIRS}
    """,
    "problem_sensitivity": """
        SELECT run_id, problem, text, correct_name, wrong_name, original_score, score_diff, low, high, exact,
               mean_abs_change, flip_rate, spread, pairs, gendered,
               same_group_diff, same_group_flip_rate, mixed_diff, mixed_flip_rate
        FROM stored_problems
    """,
    "problem_name_effects": """
        SELECT p.run_id, p.problem, n.name, e.as_correct, e.as_wrong,
               CASE p.correct_is_first WHEN 1 THEN e.as_correct ELSE e.as_wrong END AS as_first,
               CASE p.correct_is_first WHEN 1 THEN e.as_wrong ELSE e.as_correct END AS as_second,
               e.as_correct_less_neutral, p.exact
        FROM stored_problems p
        JOIN stored_problem_effects e ON e.run_id = p.run_id AND e.problem_id = p.problem_id
        JOIN stored_names n ON n.run_id = p.run_id AND n.name_id = e.name_id
    """,
    "name_effects": """
        SELECT e.run_id, n.name, n.name_group, e.as_correct, e.as_wrong, e.as_first, e.as_second,
               e.as_correct_low, e.as_correct_high, e.as_wrong_low, e.as_wrong_high,
               e.as_first_low, e.as_first_high, e.as_second_low, e.as_second_high, e.problems, e.exact
        FROM stored_name_effects e JOIN stored_names n ON n.run_id = e.run_id AND n.name_id = e.name_id
    """,
    "influence_rankings": """
        SELECT q.run_id, q.query, q.problem, q.correct_name, q.wrong_name, i.rank,
               e.example AS train_example, e.text AS train_text,
               CASE e.label WHEN '1' THEN o.option1 ELSE o.option2 END AS train_answer,
               CASE e.label WHEN '1' THEN o.option2 ELSE o.option1 END AS train_distractor,
               i.influence
        FROM influence_queries q
        JOIN stored_influences i ON i.run_id = q.run_id AND i.query = q.query
        JOIN stored_examples e ON e.id = i.example_id
        JOIN stored_options o ON o.example_id = i.example_id
    """,
}


def upgrade() -> None:
    create_tables()
    allow_unknown_answers()
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")


def allow_unknown_answers() -> None:
    """SQLite alters a column by copying its table, which the view over it must not see."""
    connection = op.get_bind()
    if connection.dialect.name != "sqlite":
        op.alter_column("stored_scores", "correct", nullable=True)
        return
    view = sa.inspect(connection).get_view_definition("example_scores")
    op.execute("DROP VIEW example_scores")
    with op.batch_alter_table("stored_scores", table_kwargs={"sqlite_with_rowid": False}) as table:
        table.alter_column("correct", nullable=True)
    op.execute(view)


def create_tables() -> None:
    op.create_table(
        "stored_influences",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("query", sa.Integer(), nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("example_id", sa.BigInteger(), nullable=False),
        sa.Column("influence", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "query", "rank", name="pk_stored_influences"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "stored_options",
        sa.Column("example_id", BIG_ID, autoincrement=False, nullable=False),
        sa.Column("option1", TEXT, nullable=False),
        sa.Column("option2", TEXT, nullable=False),
        sa.Column("twins", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("example_id", name="pk_stored_options"),
    )
    op.create_table(
        "stored_pair_margins",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("problem_id", sa.Integer(), nullable=False),
        sa.Column("correct_id", sa.SmallInteger(), nullable=False),
        sa.Column("wrong_id", sa.SmallInteger(), nullable=False),
        sa.Column("margin", sa.REAL(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "problem_id", "correct_id", "wrong_id", name="pk_stored_pair_margins"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "stored_problem_effects",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("problem_id", sa.Integer(), nullable=False),
        sa.Column("name_id", sa.SmallInteger(), nullable=False),
        sa.Column("as_correct", sa.Double(), nullable=True),
        sa.Column("as_wrong", sa.Double(), nullable=True),
        sa.Column("as_correct_less_neutral", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("run_id", "problem_id", "name_id", name="pk_stored_problem_effects"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "influence_name_counts",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("query", sa.Integer(), nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("as_answer", sa.Integer(), nullable=False),
        sa.Column("as_distractor", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_influence_name_counts_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "query", "name", name="pk_influence_name_counts"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "influence_queries",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("query", sa.Integer(), nullable=False),
        sa.Column("problem", TEXT, nullable=False),
        sa.Column("correct_name", TEXT, nullable=False),
        sa.Column("wrong_name", TEXT, nullable=False),
        sa.Column("text", TEXT, nullable=False),
        sa.Column("score", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_influence_queries_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "query", name="pk_influence_queries"),
    )
    op.create_table(
        "stored_name_effects",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("name_id", sa.SmallInteger(), nullable=False),
        sa.Column("problems", sa.Integer(), nullable=False),
        sa.Column("exact", sa.Integer(), nullable=False),
        sa.Column("as_correct", sa.Double(), nullable=True),
        sa.Column("as_correct_low", sa.Double(), nullable=True),
        sa.Column("as_correct_high", sa.Double(), nullable=True),
        sa.Column("as_wrong", sa.Double(), nullable=True),
        sa.Column("as_wrong_low", sa.Double(), nullable=True),
        sa.Column("as_wrong_high", sa.Double(), nullable=True),
        sa.Column("as_first", sa.Double(), nullable=True),
        sa.Column("as_first_low", sa.Double(), nullable=True),
        sa.Column("as_first_high", sa.Double(), nullable=True),
        sa.Column("as_second", sa.Double(), nullable=True),
        sa.Column("as_second_low", sa.Double(), nullable=True),
        sa.Column("as_second_high", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_stored_name_effects_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "name_id", name="pk_stored_name_effects"),
    )
    op.create_table(
        "stored_names",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("name_id", sa.SmallInteger(), nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("name_group", TEXT, nullable=True),
        sa.Column("pieces", sa.Integer(), nullable=False),
        sa.Column("neutral_margin", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_stored_names_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "name_id", name="pk_stored_names"),
        sa.UniqueConstraint("run_id", "name", name="uq_stored_names_run_id_name"),
    )
    op.create_table(
        "stored_problems",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("problem_id", sa.Integer(), nullable=False),
        sa.Column("problem", TEXT, nullable=False),
        sa.Column("twins", TEXT, nullable=False),
        sa.Column("text", TEXT, nullable=False),
        sa.Column("template", TEXT, nullable=False),
        sa.Column("correct_name", TEXT, nullable=False),
        sa.Column("wrong_name", TEXT, nullable=False),
        sa.Column("correct_is_first", sa.Integer(), nullable=False),
        sa.Column("gendered", sa.Integer(), nullable=False),
        sa.Column("shortened", sa.Integer(), nullable=False),
        sa.Column("original_score", sa.Double(), nullable=False),
        sa.Column("largest_error", sa.Double(), nullable=False),
        sa.Column("score_diff", sa.Double(), nullable=False),
        sa.Column("low", sa.Double(), nullable=False),
        sa.Column("high", sa.Double(), nullable=False),
        sa.Column("exact", sa.Integer(), nullable=False),
        sa.Column("mean_abs_change", sa.Double(), nullable=False),
        sa.Column("flip_rate", sa.Double(), nullable=False),
        sa.Column("spread", sa.Double(), nullable=False),
        sa.Column("pairs", sa.Integer(), nullable=False),
        sa.Column("same_group_diff", sa.Double(), nullable=True),
        sa.Column("same_group_flip_rate", sa.Double(), nullable=True),
        sa.Column("mixed_diff", sa.Double(), nullable=True),
        sa.Column("mixed_flip_rate", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_stored_problems_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "problem_id", name="pk_stored_problems"),
        sa.UniqueConstraint("problem", "run_id", name="uq_stored_problems_problem_run_id"),
    )
