"""The `c2jax` command: options, tables and progress. Each module in `commands` is one of its commands.

The modules beside it turn options into blobs (`options`, `feeds`, `examples`) and results into text and files
(`summary`, `terminal`, `outputs`). `interrupts` handles Ctrl-C. The work itself belongs in the library.
"""

import pkgutil
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Annotated

import jax
import typer

from c2jax import limits
from c2jax.cli import commands
from c2jax.cli.interrupts import interruptible
from c2jax.cli.terminal import complain
from c2jax.errors import Error
from c2jax.io.compile_cache import use_compile_cache


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with 0, with 1 after an error, or with 2 after wrong usage."""
    app = typer.Typer(
        help="Run, inspect and check Caffe2 models on JAX.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_prepare)
    for module in pkgutil.iter_modules(commands.__path__):
        found = import_module(f"{commands.__name__}.{module.name}")
        app.command(module.name, context_settings=getattr(found, "SETTINGS", None))(found.command)
    try:
        app(arguments, prog_name="c2jax")
    except (Error, OSError, MemoryError, jax.errors.JaxRuntimeError) as error:
        named = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}."
        complain(f"Error: {named or str(error) or 'out of memory.'}")
        raise SystemExit(1) from None


def _prepare(
    context: typer.Context,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", envvar="C2JAX_NO_CACHE", help="Keep no compiled programs on disk.")
    ] = False,
) -> None:
    if context.invoked_subcommand != "exec":  # a script is the user's own
        context.with_resource(limits.enforced())
        context.with_resource(interruptible())
    if not no_cache:
        with suppress(OSError):  # a home folder that cannot be written only costs time
            use_compile_cache()
