"""`maple clusters` and `maple templates`"""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from maple.clients.cli import add_cluster, options
from maple.clients.cli.terminal import print_file, print_table, printable, tell_notes
from maple.errors import MapleError

if TYPE_CHECKING:
    from maple.clusters.profile import Profile

ClusterId = Annotated[
    str | None, typer.Argument(metavar="[ID]", autocompletion=options.complete_cluster)
]


class _ShowByDefault(TyperGroup):
    """`maple clusters ID` is short for `maple clusters show ID`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_named = args[:1] and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_named else ["show", *args])


app = typer.Typer(
    cls=_ShowByDefault,
    help="List the clusters, show one by its ID, or add your own.",
    rich_markup_mode=None,
)
app.command()(add_cluster.add)


@app.command()
def show(cluster: ClusterId = None, as_json: options.AsJson = False) -> None:
    """List the clusters, or show one's queues, software and sources."""
    from maple.workflow.overview import cluster_detail, cluster_summary
    from maple.workflow.workspace import Workspace

    catalogue = Workspace.current().catalogue
    if cluster == "list" and not catalogue.find(cluster):
        cluster = None
    summaries = [cluster_summary(profile) for profile in catalogue.values()]
    if as_json:
        options.print_json(cluster_detail(catalogue.require(cluster)) if cluster else summaries)
    elif cluster:
        show_profile(catalogue.require(cluster))
    else:
        print_table(
            ["id", "name", "centre", "scheduler", "GPUs per node"],
            ([*list(row.values())[:-1], ", ".join(row["gpus_per_node"])] for row in summaries),
        )


def show_profile(profile: "Profile") -> None:
    from maple.workflow.overview import queue_row

    if not profile.queues:
        print(f"{printable(profile.name)} has no scheduler. Ranks use its GPUs, or else its CPU.")
        return
    print(
        printable(
            f"{', '.join(filter(None, [profile.name, profile.centre]))}: {profile.scheduler}\n"
        )
    )
    print_table(
        ["node type", "GPUs", "GB each", "CPUs", "nodes"],
        (
            [
                name,
                f"{n.gpus} x {n.gpu}",
                str(n.gpu_memory_gb or "?"),
                f"{n.cpus} {n.arch}",
                str(n.count or "?"),
            ]
            for name, n in profile.node_types.items()
        ),
    )
    print()
    print_table(
        ["queue", "node types", "nodes", "time", f"charge ({profile.charge_unit})", "use"],
        ([name, *queue_row(queue)] for name, queue in profile.queues.items()),
    )
    facts = {
        "Python": [profile.software.image or " ".join(profile.software.modules)],
        "Launch": [f"{profile.launch.default}, under {profile.launch.fan_out}"],
        "Required": [", ".join(profile.required_directives)],
        "Refused": [f"{one.directive}: {one.reason}" for one in profile.refused_directives],
        "Scratch": [", ".join(filter(None, [profile.scratch, profile.scratch_policy]))],
        "Inferred": profile.inferred,
        "Source": [f"{source.url} ({source.dated or 'undated'})" for source in profile.sources],
        "Checked": [str(profile.checked or "")],
    }
    print()
    for label, lines in facts.items():
        for line in filter(None, lines):
            print(printable(f"{label:<9} {line}"))


def templates(
    cluster: ClusterId = None,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    query: Annotated[
        str | None, typer.Option("--query", "-q", help="Rank them by what matters, in words.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """List the launch templates, or show one on a cluster."""
    from maple.workflow.overview import template_rows
    from maple.workflow.retrieve import example_of
    from maple.workflow.workspace import Workspace

    workspace = Workspace.current()
    if cluster and not workspace.catalogue.find(cluster):
        known, _ = template_rows(None, None, workspace)
        if any(row["name"] == cluster for row in known):
            raise MapleError(f"Name the cluster first: `maple templates CLUSTER {cluster}`.")
    if cluster and name:
        example = example_of(cluster, name, workspace)
        if as_json:
            options.print_json(example.model_dump(mode="json"))
        else:
            print_file(example.script)
            tell_notes(example.notes)
        return
    rows, notes = template_rows(cluster, query, workspace)
    if as_json:
        options.print_json(rows)
    else:
        print_table(["template", "what it is for"], ([row["name"], row["about"]] for row in rows))
    tell_notes(notes)
