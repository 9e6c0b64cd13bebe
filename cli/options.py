"""Arguments and options that several commands have."""

from typing import Annotated

import typer

from cli import completion

Runs = Annotated[
    list[str] | None,
    typer.Argument(metavar="[RUN]...", help="Numbers, or ranges such as 4-9.", autocompletion=completion.run_ids),
]
ChosenRuns = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[RUN]...",
        help="Numbers, or ranges such as 4-9. By default, every succeeded run.",
        autocompletion=completion.run_ids,
    ),
]
Experiment = Annotated[
    str | None, typer.Option(help="Only the runs of this experiment.", autocompletion=completion.experiments)
]
Experiments = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="A name to group runs by. By default, the kind.", autocompletion=completion.experiments
    ),
]
Metrics = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this metric. Can be repeated.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return as soon as the runs are queued.")]
Priority = Annotated[
    int | None, typer.Option(metavar="N", help="Higher goes first. By default 0, where experiments take turns.")
]
TimeLimit = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Fail a run whose attempt takes longer. inf lifts a limit.")
]
