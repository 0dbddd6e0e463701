"""The launch recipes, and settling a job's framework, strategy and launcher."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, cast, get_args

from maple.clusters.profile import Profile, Vendor
from maple.config import Settings, read_toml
from maple.job import Framework, JobSpec, Launcher, Strategy


class StrategyText(Settings):
    about: str
    advice: str | None = None


class Obstacle(Settings):
    """A combination that cannot work. An empty list matches anything."""

    strategies: list[Strategy] = []
    launchers: list[Launcher] = []
    fan_outs: list[str] = []
    because: str
    use: dict[Literal["framework", "strategy", "launcher"], str]

    def blocks(self, spec: JobSpec, fan_out: str | None) -> bool:
        return (
            (not self.strategies or spec.strategy in self.strategies)
            and (not self.launchers or spec.launcher in self.launchers)
            and (not self.fan_outs or fan_out in self.fan_outs)
        )


class Recipe(Settings):
    name: str
    launchers: list[Launcher]
    strategies: dict[Strategy, StrategyText]
    cannot: list[Obstacle] = []
    env: dict[str, str] = {}
    vendor_advice: dict[Vendor, str] = {}


@dataclass(frozen=True)
class Template:
    cluster: str
    framework: Framework
    strategy: Strategy
    launcher: Launcher

    @classmethod
    def of(cls, cluster: str, settled: JobSpec) -> "Template":
        assert settled.framework and settled.strategy and settled.launcher
        return cls(cluster, settled.framework, settled.strategy, settled.launcher)

    @property
    def name(self) -> str:
        return f"{self.framework}-{self.strategy}-{self.launcher}"

    @property
    def id(self) -> str:
        return f"{self.cluster}/{self.name}"

    def applied_to(self, spec: JobSpec) -> JobSpec:
        return spec.replace(
            framework=self.framework, strategy=self.strategy, launcher=self.launcher
        )


_NEEDS_SCHEDULER = Obstacle(
    launchers=["direct"],
    fan_outs=["none"],
    because="there is no srun, mpiexec or ibrun here to start one task per rank",
    use={"launcher": "torchrun"},
)


@cache
def recipes() -> dict[Framework, Recipe]:
    tables = read_toml(Path(__file__).with_name("recipes.toml"))
    return {name: Recipe.model_validate(tables[name]) for name in get_args(Framework)}


def templates_for(profile: Profile) -> Iterator[Template]:
    """Every listed template that works on the cluster, each recipe's default first."""
    for framework, recipe in recipes().items():
        for strategy in recipe.strategies:
            spec = JobSpec(framework=framework, strategy=strategy)
            for launcher in launchers_for(spec, profile):
                yield Template(profile.id, framework, strategy, launcher)


def launchers_for(spec: JobSpec, profile: Profile) -> list[Launcher]:
    """The launchers that work for the job's framework on this cluster, best first."""
    framework = cast(Framework, spec.framework)
    listed = recipes()[framework].launchers
    # A framework that has a launcher of its own in mind keeps it; the rest follow the centre.
    favourite = profile.launch.default if listed[0] == "torchrun" else listed[0]
    working = [name for name in listed if not _obstacle(spec.replace(launcher=name), profile)]
    return sorted(working, key=lambda name: (name in profile.launch.discouraged, name != favourite))


def settle_recipe(
    spec: JobSpec, profile: Profile | None, unwanted: Collection[str] = ()
) -> tuple[JobSpec, list[str]]:
    """Fill in the framework, strategy and launcher, and replace what cannot work, with notes.

    An `unwanted` launcher is assumed only if no other works.
    """
    notes = []
    settled = spec.replace(framework=spec.framework or _implied_framework(spec))
    settled = settled.replace(strategy=settled.strategy or _implied_strategy(settled))
    while obstacle := _obstacle(settled, profile):
        changes = {str(field): value for field, value in obstacle.use.items()}
        settled = settled.replace(**changes)
        instead = " and ".join(f"{field} {value}" for field, value in changes.items())
        notes.append(f"That cannot work: {obstacle.because}. This job uses {instead} instead.")
    if profile and not settled.launcher:
        launcher = min(launchers_for(settled, profile), key=lambda name: name in unwanted)
        settled = settled.replace(launcher=launcher)
    assumed = [
        f"{field} {value}"
        for field in ("framework", "strategy", "launcher")
        if (value := getattr(settled, field)) and not getattr(spec, field)
    ]
    if assumed:
        notes.append(f"Not stated, so assumed: {', '.join(assumed)}.")
    return settled, notes


def _obstacle(spec: JobSpec, profile: Profile | None) -> Obstacle | None:
    obstacles = (*recipes()[cast(Framework, spec.framework)].cannot, _NEEDS_SCHEDULER)
    fan_out = profile.launch.fan_out if profile else None
    return next((obstacle for obstacle in obstacles if obstacle.blocks(spec, fan_out)), None)


def _implied_framework(spec: JobSpec) -> Framework:
    if spec.launcher in ("accelerate", "deepspeed"):
        return spec.launcher
    strategy = spec.strategy or ("3d" if spec.tensor_parallel or spec.pipeline_parallel else "ddp")
    return next(name for name, recipe in recipes().items() if strategy in recipe.strategies)


def _implied_strategy(spec: JobSpec) -> Strategy:
    if spec.tensor_parallel or spec.pipeline_parallel:
        return "3d"
    return next(iter(recipes()[cast(Framework, spec.framework)].strategies))
