"""`maple chat`"""

from typing import Annotated

import typer

from maple.clients.cli import startup
from maple.errors import MapleError


def chat(
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="An Ollama model. Default: `chat` under [model]."),
    ] = None,
    no_model: Annotated[
        bool, typer.Option("--no-model", help="Run the fixed dialogue, whatever the config says.")
    ] = False,
) -> None:
    """Work in a conversation, with or without a local model.

    Example: maple chat --model llama3.1:8b
    """
    if model and no_model:
        raise MapleError("--model and --no-model contradict each other. Drop one.")
    from maple.clients.chat.connection import connect
    from maple.clients.chat.desk import Desk
    from maple.clients.chat.keyboard import Keyboard
    from maple.clients.chat.session import Session
    from maple.config import ModelSettings
    from maple.workflow.workspace import Workspace

    settings = None if no_model else Workspace.current().config.model
    if model:
        settings = (settings or ModelSettings()).model_copy(update={"chat": model})
    startup.settle()
    with connect() as connection:
        Session(Desk(connection, Keyboard()), settings).run()
