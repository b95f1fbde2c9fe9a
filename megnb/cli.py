"""The `megnb` command. Each subcommand imports what it needs, so that `--help` is quick."""

import contextlib
import shlex
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from megnb import stopping
from megnb.backends.base import BackendError
from megnb.timing.compare import DEFAULT_THRESHOLD
from megnb.version import VERSION


class WrongCall(click.ClickException):
    exit_code = 2


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, prog_name="megnb")
@click.pass_context
def main(context: click.Context) -> None:
    """Check and time GPU kernels through notebooks.

    Exit status: 0 if all is well; 1 if a check failed, a notebook broke or a regression was
    found; 2 if the call was wrong.
    """
    context.with_resource(stopping.exiting())


@main.command()
@click.argument("targets", nargs=-1, metavar="[FAMILY | OPERATOR | NOTEBOOK]...")
@click.option("--suite", default="", metavar="S", help="quick (default), megdnn, edge or full.")
@click.option(
    "--workloads",
    default="",
    metavar="NAME|FILE",
    help="quick (default on the CPU), models (on a GPU), megdnn, odd-layers, layer-kinds, "
    "or YAML or JSON.",
)
@click.option("--dtype", "dtypes", multiple=True, metavar="T", help="Only these types: T or T,T.")
@click.option("--backend", default="", metavar="B", help="cuda, cpu, or cpu:CARD as in cpu:t4.")
@click.option("--peers", default="", metavar="P", help="none, eager (default on a GPU), compiled.")
@click.option("--seed", default=0, type=click.IntRange(min=0), metavar="N", help="Of all inputs.")
@click.option(
    "--timeout",
    default=1800,
    type=click.IntRange(1, 10**6),
    show_default=True,
    metavar="SECONDS",
    help="For each cell.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="By default a new folder under reports/.",
)
def report(
    targets: tuple[str, ...],
    dtypes: tuple[str, ...],
    timeout: int,
    out: Path | None,
    **options: Any,
) -> None:
    """Run notebooks, by default one for each family, and write a report."""
    from megnb.report import environment, forking

    # These two processes start first, and import while this one does.
    hold = click.get_current_context().with_resource
    server = hold(contextlib.closing(forking.ForkServer()))
    probe = hold(ThreadPoolExecutor(1)).submit(environment.probe, options["backend"])

    from megnb.report import findings, making, ownership
    from megnb.report.jobs import Options

    types = tuple(dict.fromkeys(",".join(dtypes).replace(",", " ").split()))
    with _refusing():
        asked = Options(dtypes=types, **options)
        request = hold(making.prepared(targets, asked, probe.result(), out and out.expanduser()))
    run = making.execute(request, server, timeout, shlex.join(["megnb", *sys.argv[1:]]))
    try:
        home = making.save(run, request)
    except making.Unfinished as error:
        raise click.ClickException(str(error)) from None
    finally:
        click.echo(f"\n{making.synopsis(run)}")
    for family in making.untimed_families(run, request):
        click.echo(f"Warning: no notebook timed the workloads of the family {family!r}.", err=True)
    if home != request.folder.path:
        click.echo(
            f"Warning: files in {request.folder.path} changed meanwhile, and stay.", err=True
        )
    click.echo(f"Report: {home / ownership.INDEX}")
    sys.exit(0 if findings.verdict(run).word == "passed" else 1)


@main.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option(
    "--threshold",
    default=DEFAULT_THRESHOLD,
    show_default=True,
    metavar="PERCENT",
    help="The least change in time that counts.",
)
@click.option(
    "--strict", is_flag=True, help="Also fail on old failures, lost cases and unjudged speeds."
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The page; by default compare.html beside NEW's results.json.",
)
def compare(old: Path, new: Path, threshold: float, strict: bool, out: Path | None) -> None:
    """Say what changed between two reports, each a folder or a results.json."""
    from megnb.report import folder, ownership, results
    from megnb.report.changes import Changes

    with _refusing():
        changes = Changes.between(results.read(old), results.read(new), threshold, strict)
        files = results.locate(old), results.locate(new)
        page = folder.comparison_page(out, *files)
    click.echo(changes.text())
    with _refusing():
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_bytes(ownership.sealed(changes.page(page.parent, *files)))
    click.echo(f"Page: {page}")
    sys.exit(1 if changes.verdict.word == "failed" else 0)


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, metavar="[DIR] [JUPYTERLAB'S OPTIONS]...")
def lab(arguments: tuple[str, ...]) -> None:
    """Copy the notebooks that DIR lacks, and start JupyterLab there. DIR defaults to notebooks/."""
    from megnb.report.lab import copy_missing_notebooks, start

    named = arguments and not arguments[0].startswith("-")
    name, *options = arguments if named else ("notebooks", *arguments)
    folder = Path(name).expanduser()
    with _refusing():
        for copy in copy_missing_notebooks(folder):
            click.echo(f"Copied {copy}")
        start(folder, options)


@main.command()
def info() -> None:
    """Show the backend, device and versions, and what to install."""
    from megnb.report.info import text

    click.echo(text())


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    """Show what is wrong with a call, or doubtful about it, without a traceback."""
    try:
        with warnings.catch_warnings(record=True) as doubts:
            yield
    except (ValueError, OSError, BackendError) as error:
        raise WrongCall(str(error)) from None
    for doubt in doubts:
        click.echo(f"Warning: {doubt.message}", err=True)
