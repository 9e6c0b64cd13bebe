"""The entry point. A command's module is imported only when that command is run, so that each starts quickly."""

import errno
import gc
import importlib
import os
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import tracker
from cli.output import command_group
from tracker.errors import HOW_TO_MAKE_ROOM, TrackerError, UserError, suggest
from tracker.text import say, show_remarks

INTERRUPTED = 130
_MODULES = {
    "data": ["data"],
    "submit": ["submit"],
    "runs": ["runs", "show", "logs", "wait", "cancel", "retry", "delete"],
    "results": ["artifacts", "sql", "summary"],
    "compare": ["compare", "import"],
    "papers": ["table", "figure", "report"],
    "grid": ["grid"],
    "ui": ["ui", "sync"],
    "worker": ["worker"],
    "health": ["status", "doctor"],
    "upkeep": ["cache", "db"],
}
_MODULE_OF = {command: module for module, commands in _MODULES.items() for command in commands}


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        # typer would exit with 1 when a reader such as `head` has had enough.
        with suppress(BrokenPipeError):
            return super().invoke(ctx)
        return _leave_broken_pipe()

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_MODULE_OF)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _MODULE_OF:
            if ctx.resilient_parsing:
                return None
            raise UserError(f"Unknown command '{cmd_name}'. {suggest(cmd_name, _MODULE_OF)}")
        module = importlib.import_module(f"cli.{_MODULE_OF[cmd_name]}")
        return typer.main.get_group(module.app).commands[cmd_name]


app = command_group(add_completion=True, cls=Commands)


@app.callback(invoke_without_command=True)
def tracker_command(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Run model-analysis experiments, and keep every result in SQL."""
    if version or context.invoked_subcommand is None:
        print(f"tracker {tracker.__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    show_remarks()
    try:
        _check_text(arguments)
        status = app(arguments, prog_name="tracker", standalone_mode=False)
        sys.stdout.flush()
    except TrackerError as error:
        say(f"Error: {error}")
        return error.exit_status
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        message = error.format_message().strip()
        if message.startswith("Usage:"):
            print(message)
        else:
            say(f"Error: {message.rstrip('.')}. See `{context.command_path if context else 'tracker'} --help`.")
        return UserError.exit_status
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except BrokenPipeError:
        return _leave_broken_pipe()
    except MemoryError:
        say("Error: memory ran out. Nothing was left half written.")
        return TrackerError.exit_status
    except OSError as error:
        say(f"Error: {error}" + (f". {HOW_TO_MAKE_ROOM}" if error.errno == errno.ENOSPC else ""))
        return TrackerError.exit_status
    return status if isinstance(status, int) else 0


def _leave_broken_pipe() -> int:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _check_text(arguments: list[str]) -> None:
    for argument in arguments:
        if argument.encode(errors="replace").decode() != argument and not os.path.lexists(argument):
            raise UserError(f"The argument {argument!a} is not UTF-8 text.")


def main() -> None:
    # Imports make many objects and no garbage, so collecting at the usual pace only slows the start.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
