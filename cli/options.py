"""Arguments and options that several commands have."""

from typing import Annotated

import typer

from cli import completion

Run = Annotated[int, typer.Argument(metavar="RUN", autocompletion=completion.run_ids)]
Runs = Annotated[list[int], typer.Argument(metavar="RUN...", autocompletion=completion.run_ids)]
ChosenRuns = Annotated[
    list[int] | None,
    typer.Argument(metavar="RUN", help="By default, every succeeded run.", autocompletion=completion.run_ids),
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
