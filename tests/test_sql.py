import statistics

import pytest

from tracker.datasets import catalogue
from tracker.errors import UserError
from tracker.storage.query import read_only_query

WRITES = [
    "delete from stored_targets",
    "select 1; delete from stored_targets",
    "select 1; commit; delete from stored_targets",
    "with gone as (delete from stored_targets returning 1) select * from gone",
    "drop view examples",
    "create temp table mine as select 1",
    "select * into mine from datasets",
    "select * from datasets for update",
    "attach database '{file}' as other",
    "vacuum into '{file}'",
    "pragma user_version = 5",
    "pragma query_only = off",
    "set transaction read write",
    "copy (select 1) to '{file}'",
    "select nextval('runs_id_seq')",
    "select LO_EXPORT /**/ (lo_from_bytea(0, 'x'), '{file}')",
    "select query_to_xml('select lo_' || 'create(0)', true, true, '')",
    "select set_config('transaction_read_only', 'off', false)",
    'select U&"lo\\005fcreate"(0)',
    "-- only a comment",
    " ; ",
]


def rows(db, query):
    with read_only_query(db, query) as (_, found):
        return [tuple(row) for row in found]


def test_nothing_can_be_changed_or_written(db, tmp_path):
    catalogue.add_sample(db, "sample-relations")
    for statement in WRITES:
        with pytest.raises(UserError):
            rows(db, statement.format(file=tmp_path / "written"))
    assert rows(db, "select count(*) from targets join examples using (example)") == [(144,)]
    assert not (tmp_path / "written").exists()


def test_queries_mean_the_same_on_both_databases(db):
    catalogue.add_sample(db, "sample-relations")
    assert rows(db, "select count(*) from examples where text like '%frost%' and ':x' = ':x' and '?' = '?';") == [(1,)]
    assert rows(
        db, "select x from (select 'a' as x union select name from datasets union select 'Z') t order by x"
    ) == [
        ("Z",),
        ("a",),
        ("sample-relations",),
    ]
    lengths = [len(text) for (text,) in rows(db, "select text from examples")]
    ((mean, spread),) = rows(
        db, "select round(avg(cast(length(text) as float)), 2), stddev(length(text)) from examples"
    )
    assert (mean, float(spread)) == (round(statistics.mean(lengths), 2), pytest.approx(statistics.stdev(lengths)))


def test_rows_stream(db):
    endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n"
    with read_only_query(db, endless) as (_, found):
        assert next(iter(found)) == (1,)


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("select * from example_score", "Did you mean 'example_scores'"),
        ("select r.staus from runs r", "Did you mean 'status'"),
    ],
)
def test_unknown_names_get_a_suggestion(db, query, advice):
    with pytest.raises(UserError, match=advice):
        rows(db, query)
