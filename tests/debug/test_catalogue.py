import pytest
from pydantic import TypeAdapter

from maple.clusters.catalogue import built_in as clusters
from maple.debug import diagnose
from maple.debug.catalogue import built_in, load_catalogue
from maple.debug.edits import Edit
from maple.debug.signature import Example
from maple.debug.wording import fill_data, names_in, required_in
from maple.errors import MapleError
from maple.launch.script import read_job_script
from tests.debug import table

SOUND = """
[[signature]]
code = "out-of-tea"
patterns = ['No tea in (?P<pot>\\w+)']
cause = "{{pot}} is empty."
fix = "Fill it."
fault = "user"
source = "lab"
matches = ["No tea in pot1"]
spares = ["Tea in pot1"]
"""
PLAUSIBLE = {"backend": "nccl", "port": "29500", "flag": "--data", "launcher": "torchrun"}


def diagnoses(example):
    example = Example(log=example) if isinstance(example, str) else example
    profile = clusters()[example.cluster] if example.cluster else None
    job = read_job_script(example.script, profile=profile) if example.script else None
    return diagnose(example.log, profile, job).diagnoses


@pytest.mark.parametrize("code", built_in())
def test_signature_is_true_to_its_examples(code):
    signature = built_in()[code]
    for example in signature.matches:
        found = diagnoses(example)
        assert [each.code for each in found[:1]] == [code], example
        holes = required_in(signature.cause + signature.fix)
        said = found[0].cause + found[0].fix
        own = signature.cause + signature.fix + str(example)
        assert not [name for name in holes if name.upper() in said and name.upper() not in own]
    for example in signature.spares:
        assert [each.code for each in diagnoses(example)[:1]] != [code], example


@pytest.mark.parametrize("code", [code for code, each in built_in().items() if each.edits])
def test_edits_are_well_formed(code):
    for edit in built_in()[code].edits:
        values = {name: PLAUSIBLE.get(name, "x1") for name in names_in(repr(edit))}
        assert TypeAdapter(Edit).validate_python(fill_data(edit, values)).kind == edit["kind"]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("No tea in (", "(?<=No) tea in (", "no RE2 pattern"),
        ("'No tea in (?P<pot>\\w+)'", "'(?P<pot>\\w*)'", "matches every log"),
        ("{{pot}}", "{{kettle}}", "kettle"),
        ("{{pot}}", "{{cluster}}", "may be unknown"),
        ("fault =", "fualt =", "Did you mean 'fault'"),
        ('spares = ["Tea in pot1"]', "", "spares"),
        ("fix =", 'refines = "coffee"\nfix =', "no signature"),
        ("[[signature]]", "harmless = 'tea'\n[[signature]]", "list of patterns"),
        (SOUND, "signature = ['tea']", "two brackets"),
        ("fix =", 'refines = ["coffee"]\nfix =', "one word"),
        ("[[signature]]", SOUND + "[[signature]]", "is taken"),
    ],
)
def test_bad_signature_is_refused_with_its_file(tmp_path, old, new, complaint):
    (tmp_path / "tea.toml").write_text(SOUND)
    assert list(load_catalogue(tmp_path)) == ["out-of-tea"]
    (tmp_path / "tea.toml").write_text(SOUND.replace(old, new))
    with pytest.raises(MapleError, match=rf"tea\.toml.*{complaint}"):
        load_catalogue(tmp_path)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        ('kind = "load_modul", name = "{{pot}}"', "load_modul"),
        ('kind = "load_module", nmae = "{{pot}}"', "load_module.name"),
        ('kind = "change_backend", backend = "ncl"', "backend"),
    ],
)
def test_a_sites_misspelt_edit_is_named(tmp_path, edit, complaint):
    (tmp_path / "tea.toml").write_text(
        SOUND + 'edits = [{ kind = "change_port", busy = "{{pot}}" }]'
    )
    assert load_catalogue(tmp_path / "none", tmp_path)["out-of-tea"].edits
    (tmp_path / "tea.toml").write_text(f"{SOUND}edits = [{{ {edit} }}]")
    with pytest.raises(MapleError, match=rf"tea\.toml.*{complaint}"):
        load_catalogue(tmp_path / "none", tmp_path)


def test_docs_list_the_catalogue():
    assert table.PAGE.read_text(encoding="utf-8") == table.page(), "python -m tests.debug.table"
