"""`maple docs`"""

from pathlib import Path
from typing import Annotated

import typer

from maple.clients.cli import options
from maple.clients.cli.terminal import print_table, tell, tell_notes

app = typer.Typer(
    help="Keep documentation that `maple diagnose` searches.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", readable=False, help="Files or folders.")
]


@app.command()
def add(paths: Paths, cluster: options.Cluster = None) -> None:
    """Add or refresh Markdown, reStructuredText, HTML or text."""
    from maple.workflow.diagnose.library import add_documentation, build_index

    for path in paths:
        added, notes = add_documentation(path, cluster)
        tell_notes(notes)
        tell("added", f"{added.path}, passages: {len(added.passages):,}", "green")
    tell_notes(build_index(lambda waiting: tell("indexing", f"{waiting:,} passages to go")))


@app.command("list")
def list_added(as_json: options.AsJson = False) -> None:
    """Show what has been added."""
    from maple.workflow.diagnose.library import library_of
    from maple.workflow.workspace import Workspace

    library = library_of(Workspace.current())
    rows = [
        each.model_dump(mode="json", include={"path", "cluster", "added"})
        | {"passages": len(each.passages)}
        for each in library.documentation
    ]
    if as_json:
        options.print_json(rows)
    elif rows:
        cells = (["any" if cell is None else str(cell) for cell in row.values()] for row in rows)
        print_table(list(rows[0]), cells)
    tell_notes(library.notes + ([] if rows else ["Nothing is added yet. See `maple docs add`."]))


@app.command()
def remove(paths: Paths) -> None:
    """Stop searching what was added from these paths. The files themselves stay."""
    from maple.workflow.diagnose.library import remove_documentation

    for path in paths:
        remove_documentation(path)
        tell("removed", str(path), "green")
