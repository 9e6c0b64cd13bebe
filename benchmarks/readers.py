"""`data add` with every reader, on a public file and on ten copies of it, and `data pull` of whole corpora."""

import argparse
import json
import shutil
import sys
from pathlib import Path

from benchmarks.harness import BIN, homes_on_both_databases, show

FILES = {
    "conllu": ("pos", "ud-english-ewt/en_ewt-ud-dev.conllu"),
    "conll2012": ("srl", "propbank-ewt/dev.gold_conll"),
    "ptb": ("constituents", "gum/const/GUM_academic_census.ptb"),
    "bio": ("entities", "wnut17/wnut17train.conll"),
    "semeval": ("relations", "semeval2010-task8/TEST_FILE_FULL.TXT"),
    "jiant": ("relations", "jiant-edges/semeval/test.json"),
    "winogrande": ("winograd", "winogrande/train_m.jsonl"),
    "levy-holt": ("entailment", "levy-holt/train.txt"),
}
# Of the project's own forms there are no public files, so they are exported from those above.
EXPORTED = {
    "table": (
        "relations",
        "csv",
        "select example, text, start1, end1, start2, end2, label from targets where dataset = 'semeval-1'",
    ),
    "winograd-table": (
        "winograd",
        "csv",
        "select text as sentence, option1, option2, answer from problems where dataset = 'winogrande-1'",
    ),
    "pairs": (
        "entailment",
        "json",
        "select premise, hypothesis, nouns, label from pattern_pairs where dataset = 'levy-holt-1'",
    ),
    "pairs-table": (
        "entailment",
        "csv",
        "select premise, hypothesis, nouns, label from pattern_pairs where dataset = 'levy-holt-1'",
    ),
    "texts": ("classification", "json", "select text, label from examples where dataset = 'semeval-1'"),
    "texts-table": ("classification", "csv", "select text, label from examples where dataset = 'semeval-1'"),
}
# The readers of the last three take no copies: they join rows to other files, or read XML.
CORPORA = ("ud-english-ewt", "spr2", "gum", "wsc273")
WITH_CONLLU = "import conllu, sys; [list(conllu.parse_incr(open(path))) for path in sys.argv[1:]]"


def add(home, database, reader, task, content, folder):
    times = []
    for copies in (1, 10):
        (path := folder / f"{reader}-{copies}.txt").write_text("\n\n".join([content] * copies))
        command = ("data", "add", path.stem, "--task", task, "--test", path, "--reader", reader)
        times.append(home.seconds(BIN / "tracker", *command))
    print(
        f"{database}: {reader}, {len(content) / 1e6:.2f} MB in {times[0]:.2f} s; ten copies in {times[1]:.2f} s",
        flush=True,
    )


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    for database, home in homes_on_both_databases():
        mirror = Path(home.environment["TRACKER_DATA_MIRROR"] or sys.exit("This needs TRACKER_DATA_MIRROR."))
        for corpus in CORPORA:
            ours, theirs = home.seconds(BIN / "tracker", "data", "pull", corpus), None
            if corpus == CORPORA[0]:
                theirs = home.seconds(sys.executable, "-c", WITH_CONLLU, *(mirror / corpus).glob("*.conllu"))
            show(
                f"{database}: pulling {corpus}{', against the conllu library only parsing it' * bool(theirs)}",
                ours,
                theirs,
            )
        for reader, (task, name) in FILES.items():
            add(home, database, reader, task, (mirror / name).read_text(), home.folder)
        for reader, (task, form, query) in EXPORTED.items():
            content = home.run(BIN / "tracker", "sql", query, "--format", form)
            content = "\n".join(map(json.dumps, json.loads(content))) if form == "json" else content
            add(home, database, reader, task, content, home.folder)
        pictures = shutil.copytree(mirror / "cars", home.folder / "cars")
        add(home, database, "captions-table", "captions", (pictures / "captions.csv").read_text(), pictures)


if __name__ == "__main__":
    main()
