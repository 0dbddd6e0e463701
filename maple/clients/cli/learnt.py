"""`maple learnt`"""

from typing import Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.terminal import print_table, tell
from maple.errors import MapleError


def learnt(
    cluster: options.Cluster = None,
    export: Annotated[
        bool, typer.Option("--export", "--json", help="Print them whole, as JSON.")
    ] = False,
    forget: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Forget the one with this id, or all of a cluster's."),
    ] = None,
) -> None:
    """List, export or forget what repairs have taught Maple."""
    from maple.store import learnt as store
    from maple.workflow.workspace import Workspace

    if forget and export:
        raise MapleError("Export first, and then forget in a command of its own.")
    workspace = Workspace.current()
    if forget:
        for template in store.forget(workspace.home, forget):
            tell("forgotten", f"{template.id} ({template.cluster})", "green")
        return
    for path in store.unreadable(workspace.home):
        tell("warning", f"{path} is damaged or needs a newer Maple, and is not used.", "yellow")
    cluster = cluster and workspace.catalogue.require(cluster).id
    templates = store.recall(workspace.home, cluster)
    templates += [] if export else store.recall_site(workspace.home, cluster)
    if export:
        options.print_json([each.model_dump(mode="json") for each in templates])
    elif templates:
        rows = [
            (
                "site" if isinstance(each, store.SiteTemplate) else each.id,
                f"{each.cluster}{' (stand-in)' if each.stand_in else ''}",
                f"{each.learnt:%Y-%m-%d}",
                "; ".join(lesson.says for lesson in each.lessons),
            )
            for each in templates
        ]
        print_table(("id", "cluster", "learnt", "change"), rows)
    else:
        tell("note", "Nothing yet. Maple learns from `maple verify --repair`.", "cyan")
