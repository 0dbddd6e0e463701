"""Putting a script together."""

from dataclasses import dataclass

from maple.templates.configs import config_files, deepspeed_config_name
from maple.templates.directives import directive_lines
from maple.templates.environment import (
    directory_lines,
    exports,
    setup_lines,
    site_export_lines,
    site_variables,
)
from maple.templates.launch import launch_lines
from maple.templates.plan import Plan
from maple.templates.program import Program


@dataclass(frozen=True)
class Rendering:
    script: str
    files: dict[str, str]


def render(plan: Plan) -> Rendering:
    spec = plan.spec
    reminder = [
        f"# The program must load {config} itself, as through --deepspeed or --deepspeed_config."
        for config in filter(None, [deepspeed_config_name(plan)])
    ]
    sections = [
        [*directory_lines(plan), *setup_lines(plan)],
        [*site_export_lines(plan), *exports(spec.env)],
        spec.before,
        [*reminder, *launch_lines(plan, Program.of(plan), suffix=" || exit" if spec.after else "")],
        spec.after,
    ]
    return Rendering(assemble(plan, directive_lines(plan), sections), config_files(plan))


def render_launch_only(plan: Plan) -> str:
    """The lines to paste into an interactive job whose Python environment is loaded."""
    lines = launch_lines(plan, Program.of(plan), in_allocation=True)
    return "\n".join([*exports(site_variables(plan) | plan.spec.env), *lines, ""])


def assemble(plan: Plan, directives: list[str], sections: list[list[str]]) -> str:
    """A whole script, with a blank line before each section that has any lines."""
    header = [plan.profile.shebang, *directives, _marker(plan)]
    return "\n\n".join("\n".join(lines) for lines in (header, *sections) if lines) + "\n"


def _marker(plan: Plan) -> str:
    """Records what the launch itself does not show, since DDP and FSDP launch alike."""
    fields = {
        "cluster": plan.profile.id,
        "framework": plan.template.framework,
        "strategy": plan.template.strategy,
        "tensor_parallel": plan.spec.tensor_parallel,
        "pipeline_parallel": plan.spec.pipeline_parallel,
    }
    return "# maple: " + " ".join(f"{name}={value}" for name, value in fields.items() if value)
