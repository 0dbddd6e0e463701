"""Runs of every kind."""

from typing import Any

from mcp.server import MCPServer


def register(server: MCPServer[Any]) -> None:
    @server.resource("maple://runs/{run_id}", mime_type="application/json")
    def run(run_id: str) -> str:
        """A run as last seen; get_run brings it up to date."""
        from maple.workflow.runs.calls import read_run

        return read_run(run_id).model_dump_json()
