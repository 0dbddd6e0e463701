import codecs
import gzip
import html
import json
import textwrap
from email.message import EmailMessage

import mcp
import pytest

from maple.clients.ticket.enquire import enquire
from maple.clients.ticket.mail import read_mail
from maple.clients.ticket.reply import draft_reply
from maple.clients.ticket.split import split
from maple.errors import MapleError
from maple.server.helpdesk import HelpDesk
from maple.workflow.check import check
from tests.command import maple
from tests.needs import CASES

QUESTION = "My job on Perlmutter dies after a minute. What am I doing wrong?"
SCRIPT = """\
#!/bin/bash
#SBATCH -A m1234
#SBATCH -C gpu
#SBATCH -q regular
#SBATCH -N 2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH -t 01:00:00

module load pytorch/2.8.0
cat > note.txt <<EOF
Thanks to my group for the data.
EOF

export MASTER_ADDR=$(hostname)
srun torchrun --nnodes=2 --nproc_per_node=4 --rdzv_backend=c10d \\
    --rdzv_endpoint=$MASTER_ADDR:29500 train.py --lr 3e-4 \\
> train.log"""
LOG = """\
Traceback (most recent call last):
  File "/home/ana/train.py", line 9, in <module>
    dist.init_process_group("nccl")
torch.distributed.DistNetworkError: The server socket has failed to listen on any local network \
address. port: 29500, useIpv6: 0, code: -98, name: EADDRINUSE, message: address already in use

During handling of the above exception, another exception occurred:

srun: error: nid001: task 1: Exited with exit code 1"""
PLAIN = f"Hi,\n\n{QUESTION} Here is my script:\n\n{SCRIPT}\n\nAnd the log:\n{LOG}\n\nThanks,\nAna"
SIGNATURE = "\n-- \nAna Ruiz, Delta Institute of Physics\nTel 555 0100\n"


def message(text, subtype="plain", **attachments):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = '"Ruíz, Ana" <ana@example.org>', "A question"
    mail.set_content(text, subtype=subtype, cte="quoted-printable")
    for name, data in attachments.items():
        mail.add_attachment(data, "application", "octet-stream", filename=name)
    return mail


def as_html(text):
    lines = (html.escape(line).replace("  ", "&nbsp;&nbsp;") for line in text.split("\n"))
    divisions = "".join(f"<div>{line or '<br>'}</div>" for line in lines)
    return f"<html><style>p {{}}</style><body>{divisions}</body></html>"


def flowed(text):
    body = text.replace("\n ", "\n  ").replace("\n>", "\n >").replace(" --nproc", " \n--nproc")
    return f"From: ana@example.org\nContent-Type: text/plain; format=flowed\n\n{body}"


def forwarded(mail):
    outer = message("Please see below.")
    outer.add_attachment(mail)
    return outer


def quoted(text):
    return textwrap.indent(text, "> ", lambda _: True)


ATTACHED = {"job.sl": SCRIPT.encode(), "slurm-1.out.gz": gzip.compress(LOG.encode())}
FORMS = {
    "plain": PLAIN + SIGNATURE,
    "windows": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "log first": f"{QUESTION}\n\n{LOG}\n\nThis is my script:\n{SCRIPT}{SIGNATURE}",
    "fenced": f"{QUESTION}\n```bash\n{SCRIPT}\n```\nIt says\n```\n{LOG}\n```\nCheers{SIGNATURE}",
    "pasted headers": f"From: Ana <ana@example.org>\nSubject: Help\n{PLAIN}",
    "eml": message(PLAIN + SIGNATURE),
    "eml with a mark": codecs.BOM_UTF8 + bytes(message(QUESTION, **ATTACHED)),
    "eml from PowerShell": bytes(message(QUESTION, **ATTACHED)).decode().encode("utf-16"),
    "html": message(as_html(PLAIN), "html"),
    "flowed": flowed(PLAIN),
    "attached": message(QUESTION + SIGNATURE, **ATTACHED, **{"train.py": b"import torch"}),
    "forwarded": forwarded(message(QUESTION, **ATTACHED)),
    "reply": f"Thanks!\n{QUESTION}\n\n{LOG}\n\nOn Mon, 4 May 2026, Ana wrote:\n"
    + quoted(PLAIN.replace("29500, use", "1, use")),
    "outlook": f"{QUESTION}\n\n-----Original Message-----\nFrom: Ana\nSent: Monday\n\n{PLAIN}",
}


@pytest.fixture(autouse=True)
def empty_index(monkeypatch):
    """A stand-in, which spares each test the building of the real one."""
    monkeypatch.setattr("maple.workflow.diagnose.research._search", lambda *_: [])


def parts_of(form):
    return split(read_mail(form.encode() if isinstance(form, str) else bytes(form)))


async def drafted(text, cluster=None):
    ticket = parts_of(text)
    async with mcp.Client(HelpDesk()) as client:
        return draft_reply(ticket, await enquire(client, ticket, cluster))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_ticket_splits_alike(form):
    ticket = parts_of(FORMS[form])
    assert (ticket.script, ticket.log) == (SCRIPT, LOG)
    assert QUESTION in ticket.question and "Institute" not in ticket.question


@pytest.mark.parametrize("name", ["scripts", "logs"])
def test_the_sample_scripts_and_logs_survive_being_pasted_into_a_message(name):
    damaged = []
    for line in (CASES / f"{name}.jsonl").read_text().splitlines():
        case = json.loads(line)
        text = (case.get("log") or case["text"]).replace("\r\n", "\n").lstrip("\ufeff").strip("\n")
        ticket = parts_of(f"Hi,\n\n{QUESTION}\n\n{text}\n\nCould you take a look?\n\nBest,\nAna")
        if name == "scripts":
            is_whole = (ticket.script or "").strip() == text.strip()
        else:
            is_whole = (case["root_line"] or "") in (ticket.log or "")
        damaged += [] if is_whole else [case["id"]]
    assert damaged == []


def test_an_attachment_inside_the_html_alternative_is_read():
    mail = message(QUESTION)
    mail.add_alternative(as_html(QUESTION), subtype="html")
    mail.get_payload()[1].add_attachment(LOG, filename="slurm-1.out")
    ticket = parts_of(mail)
    assert ticket.log == LOG
    assert ticket.question.count(QUESTION) == 1


def test_an_empty_plain_alternative_gives_way_to_the_html():
    mail = message("")
    mail.add_alternative(as_html(PLAIN), subtype="html")
    assert parts_of(mail).script == SCRIPT


def test_training_code_goes_with_the_script_and_a_notebook_is_named():
    code = '"""Submit with:\n#SBATCH -N 8\n"""\nimport torch\n'
    ticket = parts_of(message(PLAIN, **{"train.py": code.encode(), "plots.ipynb": b"{}"}))
    assert (ticket.script, ticket.log, ticket.files) == (SCRIPT, LOG, {"train.py": code})
    assert ticket.notes == ["plots.ipynb is no script, log or config, and was not read."]


def test_a_gzip_file_that_was_appended_to_is_read_to_its_end():
    packed = gzip.compress(b"step 1\n") + gzip.compress(LOG.encode())
    ticket = parts_of(message(QUESTION, **{"job.out.gz": packed}))
    assert (ticket.log, ticket.notes) == (f"step 1\n{LOG}", [])


@pytest.mark.parametrize(("limit", "end"), [(100, None), (10_000, -20)])
def test_a_gzip_file_that_is_too_large_or_cut_short_is_named(monkeypatch, limit, end):
    monkeypatch.setattr("maple.clients.ticket.mail.MAX_BYTES", limit)
    ticket = parts_of(message(QUESTION, **{"job.out.gz": gzip.compress(LOG.encode())[:end]}))
    assert ticket.log.startswith("Traceback") and ticket.log != LOG
    assert ticket.notes == ["Only the start of job.out could be unpacked and read."]


def test_attachments_of_one_name_are_all_kept():
    mail = message(QUESTION)
    for rank in range(3):
        mail.add_attachment(f"rank {rank} failed", filename="stderr.log")
        mail.add_attachment(json.dumps({"stage": rank}), filename="ds.json")
    ticket = parts_of(mail)
    assert all(f"rank {rank} failed" in ticket.log for rank in range(3))
    assert len(ticket.files) == 3 and "0" in ticket.files["ds.json"]


def test_a_file_too_large_to_send_is_named():
    ticket = parts_of(message(QUESTION, **{"vocab.json": b"[]\n" * 40_000}))
    assert (ticket.files, ticket.notes) == ({}, ["vocab.json is too large, and was not read."])


async def test_a_fault_of_the_server_is_given_in_its_own_words(maple_home):
    (maple_home / "config.toml").write_text("=")
    async with mcp.Client(HelpDesk()) as client:
        with pytest.raises(MapleError, match="not valid TOML"):
            await enquire(client, parts_of(PLAIN), None)


@pytest.mark.parametrize("data", [b"", b" \n", b"\x89PNG\r\n\x1a\n\0\0\0"])
def test_what_is_no_message_is_refused(data):
    with pytest.raises(MapleError, match=r"\.eml"):
        parts_of(data)


async def test_a_failure_gets_its_cause_a_sound_script_and_sources():
    draft = await drafted(FORMS["eml"])
    assert check(SCRIPT, "perlmutter").has_errors
    assert not check(draft.script, "perlmutter").has_errors
    assert "train.py --lr 3e-4" in draft.script and "Thanks to my group" in draft.script
    assert draft.reply.startswith("Hello Ana Ruíz,") and draft.script.strip() in draft.reply
    assert "EADDRINUSE" in draft.diagnoses[0]["evidence"][0] and "have not run it" in draft.reply
    assert (draft.cluster, draft.missing) == ("perlmutter", []) and draft.sources


async def test_a_broken_node_gets_no_new_script():
    sound = SCRIPT.replace("--ntasks-per-node=4", "--ntasks-per-node=1")
    log = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    draft = await drafted(f"{QUESTION}\n\n{sound}\n\n{log}")
    assert draft.script is None and "The job's id" in draft.missing[0]


async def test_damage_from_pasting_is_mended_with_no_log_or_cluster():
    script = "#!/bin/bash\n#SBATCH -N 1\ntorchrun --standalone --nproc_per_node=4 \\ \n  train.py"
    draft = await drafted(f"Is this right?\n\n{script}")
    assert draft.script == script.replace("\\ \n", "\\\n") and "mend line 3" in draft.reply
    assert draft.missing == ["The name of the cluster."]


async def test_a_request_gets_a_script_or_a_port_or_its_questions():
    new = await drafted("I need a script for DDP on 2 Polaris nodes for 1 hour, train.py")
    vague = await drafted("Could you send me a script for Polaris?")
    moved = await drafted(f"This ran on Perlmutter. Can you move it to Frontier?\n\n{SCRIPT}")
    assert "#PBS" in new.script and new.sources
    assert vague.script is None and len(vague.missing) == 2
    assert moved.cluster == "frontier" and "-C gpu" not in moved.script


@pytest.mark.parametrize(
    "words",
    [
        "I need a script for 2 Polaris nodes for 1 hour, train.py",
        f"Move it to Polaris.\n\n{SCRIPT}",
    ],
    ids=["new", "moved"],
)
async def test_attached_training_code_is_read_and_not_sent_back(words, monkeypatch):
    sent, call_tool = [], HelpDesk.call_tool

    async def noting(self, name, arguments, context=None):
        sent.append(arguments.get("files"))
        return await call_tool(self, name, arguments, context)

    monkeypatch.setattr(HelpDesk, "call_tool", noting)
    code = "import torch.distributed as dist\ndist.init_process_group('nccl')\n"
    draft = await drafted(message(words, **{"train.py": code.encode(), "old (1).py": b"pass"}))
    assert sent[-1]["train.py"] == code
    assert "#PBS" in draft.script and "import torch" not in draft.reply


async def test_an_unknown_cluster_is_refused():
    with pytest.RaisesGroup(pytest.RaisesExc(MapleError, match="'vista'"), flatten_subgroups=True):
        await drafted(PLAIN, "vsta")


async def test_what_is_missing_is_asked_for():
    draft = await drafted(message("Job 4412345 crashed, see the picture.", **{"a.png": b"\0"}))
    asked = " ".join(draft.missing)
    assert all(each in asked for each in ("output", "job script", "cluster", "a.png"))
    assert (draft.script, draft.diagnoses) == (None, [])
    other = await drafted("When does the cafeteria open?")
    assert other.missing == [] and "needs a person" in other.notes[0]


@pytest.mark.slow
def test_the_command_keeps_its_own_users_account_out_of_a_reply(maple_home, tmp_path):
    (maple_home / "config.toml").write_text('[clusters.polaris]\naccount = "staff1"\n')
    (tmp_path / "a.txt").write_text("Please write a script: DDP on 2 Polaris nodes, train.py")
    result = maple("ticket", tmp_path / "a.txt")
    assert result.returncode == 0 and "#PBS" in result.stdout and "staff1" not in result.stdout
