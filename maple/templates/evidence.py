"""How far a script can be trusted."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from maple.templates.plan import Plan

Evidence = Literal["inferred", "documented", "verified"]


def evidence_for(plan: "Plan") -> tuple[Evidence, str]:
    """The word and its detail, from the profile alone; only a run makes a script `verified`."""
    profile, launch, template = plan.profile, plan.profile.launch, plan.template
    shown = launch.documented + ([] if plan.spans_nodes else launch.documented_on_one_node)
    sources = "; ".join(
        f"{source.title} ({source.url}, {source.dated or 'undated'})" for source in profile.sources
    )
    documented = (
        template.launcher in shown
        and template.framework in launch.documented_frameworks
        and not plan.spec.container
        and any(source.by == "centre" for source in profile.sources)
    )
    sentences = [
        f"The launch follows {profile.centre}'s documentation."
        if documented
        else "The launch is built from general practice or users' reports.",
        "This script has not been run"
        + ("." if profile.scheduler == "none" else f" on {profile.name}."),
        *([f"Sources: {sources}."] if sources else []),
        *([f"Checked on {profile.checked}."] if profile.checked else []),
        *(["Not from the centre:", *profile.inferred] if profile.inferred else []),
    ]
    return "documented" if documented else "inferred", " ".join(sentences)
