"""`maple compare`"""

from typing import Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.files import read_request, script_named
from maple.clients.cli.terminal import NOT_DONE, print_table, tell, tell_notes


def compare(
    request: Annotated[
        list[str],
        typer.Argument(metavar="REQUEST", help="The job in words, or its script; - for stdin."),
    ],
    clusters: Annotated[
        list[str] | None,
        typer.Option(
            "--cluster",
            "-c",
            metavar="ID",
            autocompletion=options.complete_cluster,
            help="Compare only these; repeat it for each.",
        ),
    ] = None,
    connect: Annotated[
        bool, typer.Option("--connect", help="Log in with your keys to ask for expected starts.")
    ] = False,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare your clusters for a job: fit, cost and start.

    Example: maple compare "16 GPUs for 6 hours"
    """
    from maple.workflow.compare import compare_clusters

    text = script_named(request) or read_request(request)
    overrides = options.overrides_from(assignments)
    result = compare_clusters(text, overrides, clusters=clusters or (), dial=connect)
    if as_json:
        options.print_json(result.model_dump(mode="json"))
    else:
        rows = [
            (each.cluster, "yes", each.size, each.queue or "", str(each.cost), each.start)
            if each.fits
            else (each.cluster, "no", "", "", "", "")
            for each in result.clusters
        ]
        if rows:
            print_table(("cluster", "fits", "nodes x GPUs", "queue", "cost", "start"), rows)
        for each in result.clusters:
            if remarks := " ".join(filter(None, [each.reason, *each.notes])):
                tell(each.cluster, remarks, None if each.fits else "yellow")
        tell_notes(result.notes)
        for question in result.missing:
            tell("question", question.question, "magenta")
    if not any(each.fits for each in result.clusters):
        raise typer.Exit(NOT_DONE)
