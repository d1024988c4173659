"""Parses options, draws progress, and calls one function. The only layer that prints."""

import io
import signal
import sys

import typer

from gpatch.cli import experiments, patches
from gpatch.errors import InputError

app = typer.Typer(
    help="Adversarial patches that work anywhere in an image, for testing vision transformers.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (patches.train, patches.evaluate, patches.apply, patches.predict, patches.classes):
    app.command()(command)
for experiment in (experiments.sweep, experiments.grid, experiments.audit, experiments.photos):
    app.command()(experiment)
app.command("print")(patches.print_sheet)


def main() -> None:
    # torchrun and job schedulers end a run with SIGTERM, which then saves what Ctrl-C saves.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not cost the result
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="gpatch")
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
    except OSError as error:
        typer.echo(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}", err=True)
        sys.exit(2)
