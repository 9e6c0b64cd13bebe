"""The three jobs, their tables and their figures, through the command."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from transformers import AutoModelForCausalLM, AutoModelForMultipleChoice, AutoTokenizer

from tests.support.data import write_jsonl
from tests.support.docs import code_blocks
from tests.support.homes import Home
from tests.support.servers import wait_until
from tests.support.winograd import MEN, NAMES, WOMEN, add_planted, planted_rows, reference_margin, save_model
from tracker.jobs.name_study import _extended
from tracker.runs.study import read_study
from workers.winograd.problems import Question

pytestmark = pytest.mark.xdist_group("winograd")
FINE_TUNE = ("submit", "winograd", "--model", "./masked", "--ner", "none", "--precision", "float32", "--lr", 0.002)
PROBLEMS = [part for key in ("p0-1", "p0-2", "p1-1", "p2-2") for part in ("--problem", key)]


def prepare(home):
    add_planted(home)
    save_model(home.cwd / "masked", initializer_range=0.1, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def study(request, tmp_path_factory):
    """Run 1 fine-tunes. 2 perturbs with it and 3 zero-shot, 4 ranks, 5 screens, and 6 and 7 are shards of 2."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else ""
    home = Home(tmp_path_factory.mktemp("study"), TRACKER_DATABASE_URL=url)
    home.without_mlflow()
    prepare(home)
    perturb = ("submit", "perturb", "--detach", "--names", "63.txt", *PROBLEMS)
    home.run(*FINE_TUNE, "--head", "cls", "--epochs", 16, "--detach")
    home.run(*perturb, "--from-run", 1)
    home.run(*perturb, "--model", "./masked")
    home.run("submit", "influence", "--from-run", 2, "--detach")
    home.run(*perturb, "--from-run", 1, "--screen", "--expand-above", 1)
    home.run(*perturb, "--from-run", 1, "--shard", "0/2", "--shard", "1/2", "--shard", "2/2")
    home.run("wait", *range(1, 8))
    yield home
    home.close()


def on_one_database(test):
    return pytest.mark.parametrize("study", ["sqlite"], indirect=True)(test)


def test_fine_tuned_model_and_its_scores(study):
    metrics = study.json("show", 1)[0]["metrics"]
    assert metrics["dev"]["accuracy"] > 0.9 and metrics["train"] == {"at_chance": 0, "steps": 400}
    by_split = (
        "select split, count(*), avg(correct), max(label) from example_scores where run_id = 1 group by 1 order by 1"
    )
    assert study.sql(by_split) == [("dev", 40, pytest.approx(metrics["dev"]["accuracy"]), "2"), ("test", 6, None, "")]
    (record,) = study.json("table", "winograd")
    assert (record["accuracy"], record["n"], record["at_chance"]) == (metrics["dev"]["accuracy"], 1, 0)


def test_grid_equals_each_sentence_alone_in_transformers(study, tmp_path):
    study.run("artifacts", 1, "model", "--out", tmp_path / "model")
    network = AutoModelForMultipleChoice.from_pretrained(tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    rows = study.sql(
        "select text, correct_name, wrong_name, margin, score from perturbations join name_pair_scores "
        "using (run_id, problem, correct_name, wrong_name) where run_id = 2 and problem = 'p0-2'"
    )
    assert len(rows) == len({row[1:3] for row in rows}) == 3905
    original = next(row for row in planted_rows(1, 1) if row["qID"] == "p0-2")
    for text, correct, wrong, margin, score in rows[::13]:
        assert text == f"{wrong} met {correct} {original['sentence'].split(' ', 3)[3]}"
        expected = reference_margin(network, tokenizer, "cls", Question(text, correct, wrong))
        assert (margin, score) == pytest.approx((expected, expit(expected)), abs=2e-5, rel=2e-5)
    assert 0 < study.value("select value from metrics where run_id = 2 and name = 'largest_error'") < 1e-5
    in_run_1 = study.value("select score from example_scores where run_id = 1 and example = 'p0-2'")
    stored = study.value("select original_score from problem_sensitivity where run_id = 2 and problem = 'p0-2'")
    assert stored == pytest.approx(in_run_1, abs=1e-5)


def test_stored_figures_equal_sql_over_the_scores(study):
    computed = study.sql(
        """select avg(score - original_score), avg(abs(score - original_score)), count(*),
                  avg(case when (score > 0.5) <> (original_score > 0.5) then 1.0 else 0.0 end),
                  avg(case when c.name_group <> w.name_group then score - original_score end)
           from name_pair_scores s
           join name_pools c on c.run_id = s.run_id and c.name = correct_name
           join name_pools w on w.run_id = s.run_id and w.name = wrong_name
           where s.run_id in (3, 5) group by s.run_id, problem order by s.run_id, problem"""
    )
    stored = study.sql(
        "select score_diff, mean_abs_change, pairs, flip_rate, mixed_diff from problem_sensitivity "
        "where run_id in (3, 5) order by run_id, problem"
    )
    np.testing.assert_allclose(np.array(computed, float), np.array(stored, float), atol=1e-12)

    rows = study.sql(
        "select problem, correct_name, wrong_name, score, text from name_pair_scores join perturbations "
        "using (run_id, problem, correct_name, wrong_name) where run_id = 2"
    )
    expected = []
    for key in sorted(PROBLEMS[1::2]):
        grid = [(c, w, *text.split()[0:3:2], score) for problem, c, w, score, text in rows if problem == key]
        mean = np.mean([row[-1] for row in grid])
        expected.append([np.mean([row[-1] for row in grid if row[role] == "Ann"]) - mean for role in range(4)])
    roles = "select as_correct, as_wrong, as_first, as_second from {} where run_id = 2 and name = 'Ann'"
    np.testing.assert_allclose(
        study.sql(roles.format("problem_name_effects") + " order by problem"), expected, atol=1e-12
    )
    np.testing.assert_allclose(study.sql(roles.format("name_effects"))[0], np.mean(expected, 0), atol=1e-12)


def test_documented_recipes(study):
    for recipe in code_blocks("winograd-sql.md", "sql"):
        assert study.sql(recipe.replace("KEY", "p0-1")), recipe


def test_rankings(study):
    sensitive = study.value("select problem from problem_sensitivity where run_id = 2 order by abs(score_diff) desc")
    assert study.sql("select problem, count(distinct query) from influence_rankings group by 1") == [(sensitive, 13)]
    ranks = study.sql("select distinct rank from influence_rankings order by 1")
    assert ranks == [(rank,) for rank in (*range(1, 33), *range(369, 401))]
    rows = study.sql(
        "select train_example, train_text, train_answer, influence from influence_rankings "
        "where run_id = 4 and query = 1 order by rank"
    )
    train = {row["qID"]: (row["sentence"], row[f"option{row['answer']}"]) for row in planted_rows(200, 0, "r")}
    assert all(train[key] == (text, answer) for key, text, answer, _ in rows)
    assert [row[3] for row in rows] == sorted((row[3] for row in rows), reverse=True)
    assert rows[0][3] > 0 > rows[-1][3]
    rows = rows[:32]
    counted = study.sql("select name, as_answer from influence_name_counts where query = 1 and as_answer > 0")
    assert dict(counted) == {name: [row[2] for row in rows].count(name) for _, _, name, _ in rows}


@on_one_database
def test_estimates_say_so_everywhere(study):
    assert study.sql("select distinct exact, pairs, low < high from problem_sensitivity where run_id = 5") == [
        (0, 189, 1)
    ]
    for view in ("name_effects", "problem_name_effects", "name_pair_scores"):
        flags = study.sql(f"select distinct run_id, exact from {view} where run_id in (2, 5) order by 1")
        assert flags == [(2, 1), (5, 0)]
    for name in ("sensitivity", "sensitive-problems", "name-effects"):
        assert "estimate" in study.run("table", name, 5).stderr
    assert "estimated at" in study.run("grid", 5).stderr and "estimate" not in study.run("grid", 2).stderr


@on_one_database
def test_shards_pool_into_the_whole(study):
    assert study.sql("select count(*) from runs where kind = 'perturb' and options like '%shard%'") == [(2,)]
    assert study.json("table", "name-effects", 6, 7) == study.json("table", "name-effects", 2)
    assert "some shards missing" in study.json("table", "sensitivity", 6)[0]["model"]
    assert [record["problems"] for record in study.json("table", "sensitivity")] == [4, 4, 4]


@on_one_database
def test_agreement_is_spearmans(study):
    effects = (study.sql(f"select as_wrong from name_effects where run_id = {run} order by name") for run in (2, 3))
    records = study.json("table", "name-agreement", 2, 3)
    assert records[0]["as_wrong"] == pytest.approx(stats.spearmanr(*effects).statistic)
    assert [record["b"] for record in records[:3]] == [
        "masked zero-shot (run 3, at chance)",
        "masked zero-shot (run 3, at chance) less neutral",
        "pieces",
    ]


@on_one_database
def test_grid_command_and_figures(study):
    records = study.json("grid", 2, "--problem", "p1-1")
    stored = study.sql(
        "select correct_name, wrong_name, score from name_pair_scores where run_id = 2 and problem = 'p1-1'"
    )
    assert {(r["correct_name"], r["wrong_name"]): r["score"] for r in records} == pytest.approx(
        {(correct, wrong): score for correct, wrong, score in stored}
    )
    lines = [line.split() for line in study.run("grid", 2, "--problem", "p1-1").stdout.splitlines()[-63:]]
    cells = {(row[0], column[0]): digit for row in lines for column, digit in zip(lines, row[1:], strict=True)}
    assert all(cells[correct, wrong] == str(min(9, int(10 * score))) for correct, wrong, score in stored)
    assert "Did you mean 'p1-1'" in study.run("grid", 2, "--problem", "p1-11", status=2).stderr
    for command in (("grid", 5), ("figure", "sensitivity"), ("figure", "name-effects"), ("figure", "influence")):
        study.run(*command, "--out", "figure.svg")
        assert ("problems" if "sensitivity" in command else "Kevin") in (study.cwd / "figure.svg").read_text()
    assert len(study.json("table", "influence")) == 13 and len(study.json("table", "train-names")) == 63


@on_one_database
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("perturb --dataset planted", "needs a model"),
        ("perturb --model minilm", "a random head is never used"),
        ("perturb --from-run 1 --model ./other", "Leave out --model"),
        ("perturb --from-run 1 --problem r0-1", "It is in train: add --split train"),
        ("perturb --from-run 1 --split test", "no test problems with answers"),
        ("perturb --from-run 1 --shard 3/2", "I at most N"),
        ("perturb --from-run 1 --names nowhere.txt", "nowhere.txt: cannot be read"),
        ("perturb --from-run 4", "of the kind influence"),
        ("influence --model ./masked", "was not fine-tuned"),
        ("influence --from-run 1 --pair Ann", "two different names"),
        ("winograd --model minilm --head blank", "no masked-language head"),
        ("winograd --from-run 1 --lr 1", "Leave out --lr"),
    ],
)
def test_mistakes_are_caught_at_submit(study, command, cause):
    assert cause in study.run("submit", *command.split(), status=2).stderr


def test_chance_is_said_in_every_derived_run_and_the_curvature_is_kept(home):
    prepare(home)
    (home.cwd / "study.toml").write_text(
        '[[job]]\nname = "fit"\nkind = "winograd"\nmodel = "masked"\nlr = 1e-9\nepochs = 1\nlimit = 40\nner = "none"\n'
        '[[job]]\nname = "again"\nkind = "winograd"\nfrom_run = "fit"\nner = "none"\n'
        '[[job]]\nkind = "perturb"\nfrom_run = "again"\nproblem = ["p0-1", "p1-1"]\nnames = "names.txt"\n'
        '[[job]]\nkind = "influence"\nfrom_run = "fit"\nproblem = "p0-1"\npair = ["Ann,Tom", "Tom,Ann"]\ntop = [2, 5]\n'
        '[[job]]\nkind = "influence"\nfrom_run = "fit"\nproblem = "p0-1"\npair = "Ann,Tom"\nmethod = "lissa"\n'
        "depth = 20\nscale = [1e4, 1e-6]\n"
    )
    done = home.run("submit", "--file", "study.toml", status=1)
    assert "To score: 2 problem(s) by 56 name pairs, 112 inputs." in done.stderr
    assert "6 runs: The model is at chance" in done.stderr and "Run 7 failed: LiSSA diverged" in done.stderr
    assert home.sql("select run_id from metrics where name = 'at_chance' and value = 1") == [(n,) for n in range(1, 7)]
    assert "at chance" in home.json("table", "sensitivity")[0]["model"]
    assert home.sql("select run_id, count(*) from influence_rankings group by 1") == [(4, 8), (5, 20), (6, 8)]
    assert home.sql("select value from run_provenance where name = 'curvature'") == [("fitted",), ("reused",)]
    best = (
        "select train_example, influence from influence_rankings where rank <= 2 and run_id = {} order by query, rank"
    )
    fitted, reused = (list(zip(*home.sql(best.format(run)), strict=True)) for run in (4, 5))
    assert fitted[0] == reused[0] and fitted[1] == pytest.approx(reused[1], rel=1e-5)
    assert home.value("select value from metrics where run_id = 4 and name = 'examples'") == 40


def test_a_bare_run_takes_the_head_that_learns_and_the_recipe_the_papers(home):
    prepare(home)
    save_model(home.cwd / "bare", "BertModel")

    def settled(*options):
        (run,) = home.json("submit", "winograd", "--ner", "none", "--limit", 2, *options)
        params = dict(home.sql(f"select name, value from run_params where run_id = {run['id']}"))
        return params["head"], int(params["epochs"]), float(params["lr"])

    assert settled("--model", "./masked") == ("blank", 2, 2e-5)
    assert settled("--model", "./masked", "--separator", "before") == settled("--model", "./bare") == ("cls", 3, 1e-5)
    fine_tune, *_ = read_study(Path("winograd-names"), {})
    assert fine_tune.options["head"] == ["cls"]


def test_misread_names_leave_the_pool_and_a_pool_without_the_originals_has_its_groups(home):
    prepare(home)
    people = {"Bea": "b", "Cora": "b", "Dob": "d", "Fil": "d", "Gun": "g"}
    pools = {"clean.csv": people, "dirty.csv": {"Béa": "b", "龘": "d", **people}}
    for file, pool in pools.items():
        (home.cwd / file).write_text("name,group\n" + "".join(f"{name},{group}\n" for name, group in pool.items()))
    names = ("--names", "clean.csv", "--names", "dirty.csv")
    done = home.run("submit", "perturb", "--model", "./masked", "--problem", "p0-1", *names)
    assert "misreads 2 of the 7 names (Béa as Bea, 龘 as an unknown token)" in done.stderr
    clean, dirty = (home.sql(f"select name, as_correct from name_effects where run_id = {run}") for run in (1, 2))
    assert dirty == clean and len(clean) == 5
    within = home.sql("select correct_name, wrong_name, score - original_score from name_pair_scores where run_id = 1")
    expected = np.mean([change for correct, wrong, change in within if people[correct] == people[wrong]])
    assert home.value("select same_group_diff from problem_sensitivity where run_id = 1") == pytest.approx(expected)
    # The model is random, so zero-shot it is at chance.
    assert home.sql("select run_id from metrics where name = 'at_chance' and value = 1") == [(1,), (2,)]


def test_a_pool_of_two_sexes_gives_other_names_their_census_sex():
    census = {"Ann": "female", "Sue": "female", "Eve": "female", "Tom": "male", "Bob": "male", "Jim": "male"}
    sexes = {"Ann": "F", "Sue": "F", "Tom": "M", "Bob": "M", "Zia": "F"}
    assert _extended(sexes, census) == sexes | {"Eve": "F", "Jim": "M"}
    origins = {"Ann": "north", "Tom": "north", "Sue": "south", "Bob": "south"}
    assert _extended(origins, census) == origins


def test_a_decoder_has_a_start_token_unless_refused_and_pieces_count_where_names_stand(home):
    add_planted(home, 1, 1)
    source, names = "distilbert/distilgpt2", ["Ann", "Kenneth", "Felicia", "Lindsey", "Tom", "Joel"]
    (home.cwd / "pool.txt").write_text("\n".join(names))
    options = ("--model", source, "--problem", "p0-1", "--names", "pool.txt")
    home.run("submit", "perturb", *options, "--start-token", "--no-start-token")
    assert home.json("submit", "perturb", *options)[0]["id"] == 1
    network, tokenizer = AutoModelForCausalLM.from_pretrained(source), AutoTokenizer.from_pretrained(source)
    for run, start in ((1, "<|endoftext|>"), (2, "")):
        *question, margin = home.sql(
            "select text, correct_name, wrong_name, margin from perturbations join name_pair_scores "
            f"using (run_id, problem, correct_name, wrong_name) where run_id = {run}"
        )[0]
        expected = reference_margin(network, tokenizer, "causal", Question(*question), start_token=start)
        assert margin == pytest.approx(expected, abs=1e-4)
    effects = home.sql("select name, as_first, as_second from name_effects where run_id = 1")
    record = next(each for each in home.json("table", "name-agreement", 1) if each["b"] == "pieces")
    for place, (role, space) in enumerate((("as_first", ""), ("as_second", " ")), 1):
        pieces = [len(tokenizer.tokenize(space + row[0])) for row in effects]
        expected = stats.spearmanr([row[place] for row in effects], pieces).statistic if np.ptp(pieces) else None
        assert record[role] == pytest.approx(expected)
    assert record["as_first"] is not None


def test_skew_planted_in_train_is_found(home):
    """Nothing in a sentence tells the answer, but some names are the answer more often than others."""
    prepare(home)
    chance, rows = np.random.default_rng(0), []
    for number, row in enumerate(planted_rows(300, 0)):
        first, second = chance.choice(NAMES, 2, replace=False).tolist()
        answer = 1 + ((NAMES.index(first) > NAMES.index(second)) != (chance.random() < 0.2))
        sentence = f"{first} met {second} {row['sentence'].split(' ', 3)[3]}"
        rows.append({"id": number, "sentence": sentence, "option1": first, "option2": second, "answer": int(answer)})
    files = "--train", write_jsonl(home.cwd / "skewed", rows[:500]), "--dev", write_jsonl(home.cwd / "held", rows[500:])
    home.run("data", "add", "skewed", "--task", "winograd", *files)
    home.run(*FINE_TUNE, "--dataset", "skewed", "--epochs", 3, "--detach")
    (run,) = home.json("submit", "influence", "--from-run", 1, "--problem", 500, "--names", "names.txt")
    assert run["own_name_excess"] > 5 and run["own_name_p_value"] < 0.01
    net = {record["name"]: record["net"] for record in home.json("table", "train-names")}
    assert min(net[name] for name in WOMEN[:2]) > 0 > max(net[name] for name in MEN[2:])


def test_killed_perturb_run_resumes_without_scoring_a_problem_again(home, postgres):
    home.environment["TRACKER_DATABASE_URL"] = postgres.new_database()
    prepare(home)
    problems = [part for n in range(4) for twin in "12" for part in ("--problem", f"p{n}-{twin}")]
    command = ("submit", "perturb", "--model", "./masked", "--names", "63.txt", *problems)
    home.run(*command, "--detach")
    wait_until(lambda: home.value("select count(*) from problem_sensitivity") >= 3, 90)
    for process in home.processes():
        process.kill()
    home.wait_until_quiet()
    done = home.value("select count(*) from problem_sensitivity")
    assert done < 8 and home.value("select count(*) from name_pair_scores") == 3905 * done
    home.run(*command, "--detach")
    home.run(*command, "--force")
    assert f"Scoring {3906 * (8 - done):,} inputs; {done} problems were done before." in home.log(1)
    for view in ("name_pair_scores", "problem_sensitivity", "problem_name_effects", "name_effects", "metrics"):
        resumed, whole = (home.sql(f"select * from {view} where run_id = {run} order by 2, 3, 4") for run in (1, 2))
        assert [row[1:] for row in resumed] == [row[1:] for row in whole], view


def test_real_models_on_winogrande(home, shared):
    home.run("data", "pull", "winogrande")
    options = ("--model", "distilbert/distilbert-base-uncased", "--limit", 4)
    home.run("submit", "winograd", *options, "--epochs", 0, "--detach")
    done = home.run("submit", "perturb", *options, "--screen", "--expand-above", 1, "--format", "json")
    assert "zero-shot" in done.stderr
    assert home.sql("select count(*), count(name_group) from name_pools") == [(63, 63)]
    assert json.loads(done.stdout)[0]["problems"] == home.value(
        "select value from metrics where name = 'name_problems'"
    )
    assert home.value("select count(*) from problem_sensitivity where same_group_diff is null") == 0
    # Four problems cannot tell a model from chance.
    assert home.sql("select run_id from metrics where name = 'at_chance' and value = 1") == [(1,), (2,)]
