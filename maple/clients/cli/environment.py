"""`maple env` and `maple download`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from maple.clients.cli import options
from maple.clients.cli.consent import Yes, carry_out
from maple.clients.cli.home_paths import home_warnings
from maple.clients.cli.terminal import print_file, tell_notes
from maple.errors import MapleError

if TYPE_CHECKING:
    from maple.workflow.environment.steps import Setup
    from maple.workflow.workspace import Workspace

Print = Annotated[bool, typer.Option("--print", help="Print a script to run there; run nothing.")]


def env(
    cluster: Annotated[
        str, typer.Argument(metavar="CLUSTER", autocompletion=options.complete_cluster)
    ],
    project: Annotated[
        Path,
        typer.Argument(
            metavar="[PROJECT]",
            help="A folder, or its requirements.txt, pyproject.toml or environment.yml.",
        ),
    ] = Path(),
    only_print: Print = False,
    yes: Yes = False,
    wheels: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Install only from this folder on the cluster."),
    ] = None,
    own_torch: Annotated[
        bool, typer.Option("--own-torch", help="Install a PyTorch in place of the centre's.")
    ] = False,
    extra: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An extra or dependency group.")
    ] = None,
    add: Annotated[
        list[str] | None, typer.Option(metavar="PACKAGE", help="A further requirement.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Its name. Default: the project's.")] = None,
    folder: Annotated[
        str | None, typer.Option(help="Where to keep it. Default: where the centre says.")
    ] = None,
    on: Annotated[
        Literal["login", "compute"] | None,
        typer.Option(help="The node to build on. Default: as the centre says."),
    ] = None,
    no_proof: Annotated[
        bool, typer.Option("--no-proof", help="Skip the job that tries it on a GPU.")
    ] = False,
    account: options.Account = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Build a project's Python environment on a cluster.

    It follows the centre's recipe.

    Example: maple env perlmutter requirements.txt
    """
    from maple.workflow.environment.project import root_of
    from maple.workflow.environment.steps import plan_environment
    from maple.workflow.environment.target import copy_of
    from maple.workflow.workspace import Workspace

    workspace = Workspace.current()
    overrides = options.overrides_from(assignments, account=account)
    tell_notes(home_warnings(cluster, overrides))
    workdir = overrides.get("workdir") or copy_of(workspace, cluster, root_of(project))
    setup = plan_environment(
        workspace,
        cluster,
        project,
        # A printed script is run from the project's folder.
        workdir or ("." if only_print else None),
        overrides,
        wheels=wheels,
        own_torch=own_torch,
        extras=extra or (),
        added=add or (),
        name=name,
        folder=folder,
        on_compute=None if on is None else on == "compute",
        prove=not no_proof,
        submits=not only_print,
    )
    assert setup.build
    if only_print:
        setup.notes.append(setup.build.how_to_adopt)
    needed = workdir if setup.build.wanted.needs_workdir else None
    _print_or_run(workspace, setup, needed, only_print, yes, as_json)


def download(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Such as org/name or org/name@revision.")
    ],
    cluster: options.Cluster = None,
    only_print: Print = False,
    yes: Yes = False,
    offline: Annotated[
        bool | None,
        typer.Option(
            "--offline/--online",
            help="Keep later jobs off the Hub. Default: unless nodes are known to reach it.",
        ),
    ] = None,
    account: options.Account = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Download Hugging Face models on a cluster, for jobs to read.

    Example: maple download meta-llama/Llama-3.1-8B --cluster perlmutter
    """
    from maple.workflow.downloads import plan_downloads
    from maple.workflow.workspace import Workspace

    if not cluster:
        raise MapleError("Say where to download to, as in --cluster delta. See `maple clusters`.")
    workspace = Workspace.current()
    overrides = options.overrides_from(assignments, account=account)
    setup = plan_downloads(workspace, cluster, models, overrides, offline=offline)
    _print_or_run(workspace, setup, None, only_print, yes, as_json)


def _print_or_run(
    workspace: "Workspace",
    setup: "Setup",
    workdir: str | None,
    only_print: bool,
    yes: bool,
    as_json: bool,
) -> None:
    from maple.workflow.environment.standalone import one_script
    from maple.workflow.runs.setup import prepare_setup

    profile = setup.target.profile
    if not only_print:
        record = prepare_setup(
            profile.id, setup.steps, workdir=workdir, notes=setup.notes, workspace=workspace
        )
        carry_out(record, yes, as_json)
        return
    script = one_script(setup.steps, profile, workdir, setup.target.cache)
    if as_json:
        options.print_json({"script": script, "notes": setup.notes})
    else:
        print_file(script)
        tell_notes(setup.notes)
