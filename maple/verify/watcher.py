"""Getting a trial's watcher into the Python of each rank, through PYTHONPATH."""

from importlib.resources import files as packaged

from maple.verify.draft import FOLDER, Draft, Edit, training_launches

_NAME = "watcher"
_PATH = f"{FOLDER}/{_NAME}"


def watcher_files() -> dict[str, str]:
    source = packaged("maple.miniapps").joinpath("trial_watcher.py").read_text(encoding="utf-8")
    return {f"{_NAME}/sitecustomize.py": source}


def watcher_export(draft: Draft) -> str:
    # A program that came in `files` has moved, and still imports from where the job runs.
    here = ':"$PWD"' if draft.launch.program.entry.text.startswith(FOLDER) else ""
    return f'export PYTHONPATH={_PATH}{here}"${{PYTHONPATH:+:$PYTHONPATH}}"'


def is_watched(draft: Draft) -> bool:
    path = draft.launch.command.env.get("PYTHONPATH")
    return path is not None and _PATH in path.text


def passing_watcher(draft: Draft) -> Draft:
    """With the exported watcher carried past what in the launch line would lose it."""
    draft = _through_open_mpi(draft)
    if is_watched(draft) or "PYTHONPATH" not in draft.launch.command.env:
        return draft
    for span in draft.find("PYTHONPATH="):
        tried = draft.edited([Edit(span._replace(start=span.end), f"{_PATH}:")])
        if is_watched(tried):
            return tried
    return draft


def _through_open_mpi(draft: Draft) -> Draft:
    """Where it reaches nodes over SSH, Open MPI passes on only the variables that `-x` names."""
    edits = []
    for launch in training_launches(draft.job):
        fan_out = launch.fan_out
        if fan_out and "PYTHONPATH" not in fan_out.env:
            flags = (each.words[0] for each in fan_out.options.all)
            if place := next((flag.place for flag in flags if flag.shape == "-x"), None):
                edits.append(Edit(place._replace(end=place.start), "-x PYTHONPATH "))
    return draft.edited(edits)
