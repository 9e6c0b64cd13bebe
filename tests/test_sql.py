import statistics

import pytest

from tracker.datasets import catalogue
from tracker.errors import UserError
from tracker.settings import Settings
from tracker.storage.query import read_only_query
from tracker.storage.store import open_database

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


def test_a_misspelt_column_in_double_quotes_is_an_error(db):
    catalogue.add_sample(db, "sample-relations")
    for query in (
        "select * from examples where \"lable\" <> 'Other'",
        'select "lable" from examples',
        'select count(*) from examples group by "lable"',
        '/* it\'s */ with few as (select text from examples order by "lable") select * from few',
    ):
        with pytest.raises(UserError, match="Did you mean 'label'"):
            rows(db, query)
    with pytest.raises(UserError, match="text goes in single ones"):
        rows(db, 'select * from examples where label = "no such label"')
    quoted = 'select "e"."split" as "a ""b"" `c`", \'"lable"\' as d from "examples" e -- "lable"\n order by 1 limit 1'
    with read_only_query(db, quoted) as (columns, found):
        assert (columns, list(found)) == (['a "b" `c`', "d"], [("dev", '"lable"')])


SOME = "with t(x, rows) as (values (2, 'a_b'), (null, 'A_b'), (1, 'axb')) "


@pytest.mark.parametrize(
    "cases",
    [
        {
            "select rows from t where rows like 'a%' order by 1": ["a_b", "axb"],
            r"select rows from t where rows like 'a\_b'": ["a_b"],
            r"select rows from t where rows not like '_\_%' and '[*' like '[*'": ["axb"],
            "select rows from t where rows like 'a!_b' escape '!'": ["a_b"],
        },
        {
            "select x from t order by x": [1, 2, None],
            "select x from t order by x desc limit 2;": [2, 1],
            "select x from t order by x nulls first": [None, 1, 2],
            "select x from t order by length(rows), coalesce(x, null) ASC -- order by x": [1, 2, None],
            "select rank() over (order by x desc) from t order by rows = 'axb', x": [1, 3, 2],
            "select count(*) over (order by x rows unbounded preceding) from t order by x": [1, 2, 3],
            "select x from (select x from t order by x desc, rows limit 1) u": [2],
            "select 'order by x desc' from t limit 1": ["order by x desc"],
        },
        {
            "select cast(x * 1.4 as integer) from t order by x": [1, 3, None],
            "select cast(cast(x as float) + 0.5 as int) from t order by x": [2, 2, None],
            "select cast(sum(x) as numeric) / count(x) from t": [1.5],
            "select cast(2.375 + 0.001 as decimal(5, 1)) * 10": [24],
            "select cast('1e-2' as double precision)": [0.01],
            "select cast(cast('2026-03-04 05:06:07' as date) as text)": ["2026-03-04"],
        },
    ],
    ids=["like", "nulls", "casts"],
)
def test_both_databases_give_this_answer(db, cases):
    assert {query: [value for (value,) in rows(db, SOME + query)] for query in cases} == cases


def test_text_that_is_no_number_is_not_cast_to_zero(db):
    with pytest.raises(UserError, match="a_b"):
        rows(db, SOME + "select avg(cast(rows as float)) from t")


def test_sqlite_names_columns_as_they_were_written(tmp_path):
    columns = ["cast(x as numeric(3, 1))", "rank() over (order by x)", '"x" + 1']
    with read_only_query(open_database(Settings(tmp_path)), f"{SOME}select {', '.join(columns)} from t") as (names, _):
        assert names == columns
