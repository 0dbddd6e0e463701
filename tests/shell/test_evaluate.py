import subprocess

import pytest

from maple.errors import MapleError
from maple.shell.evaluate import evaluate

AS_BASH_DOES = [
    r"""A="1  2"; show $A "$A" '$A' \$A "\$A" a"b"'c' "" x""",
    'A=(a "b c"); A+=(d); show "${A[@]}" ${#A[@]} ${A[1]} "${A[*]}" ${A[-1]} "${A[@]:1}"',
    "E=; show ${E:-a b} ${E-c} ${U_:-d} ${E:+e} ${V_:=f} $V_",
    "P=/a/b.tar.gz; show ${P##*/} ${P%.*} ${P%%.*} ${P/a/x} ${P:1:3} ${#P} ${P^^}",
    "N=3; ((N++)); let M=N*2; show $((M + 7 / 2 - 2 ** 3)) $(expr $N \\* 2) `echo $N`",
    "N=3; show $((N > 1 ? 5 : 6)) $((-7 / 2)) $((10#08 % N))",
    'f() { local A=$1; shift; show $A "$@" $#; }; A=0; f x "y z"; show $A',
    "for i in 1 {2..3} $(seq 4 5); do [ $i = 2 ] && continue; show $i; done",
    "for ((i = 0; i < 2; i++)); do show $i; done\nwhile [ $i -lt 4 ]; do i=$((i+1)); done; show $i",
    "A=2; if [[ $A == 1 ]]; then show a; elif [[ $A -gt 1 && $A ]]; then show b; else show c; fi",
    "case 7b in 1b|3b) show s;; 7*) show m;; *) show l;; esac",
    "show a \\\n  b\\\nc # d \\\nshow e \\\n\nshow f \\ \nshow g",
    "A=1; cat <<E >f; show x\n$A \\$A\nE\nshow $(cat f) $(wc -l <f)",
    """export A=1; C="show \\$A '$A b'"; eval $C; bash -c "$C"; bash -c 'show $0 "$@"' z y x""",
    "printf '%s\\n' b a b >f; while read x; do show $x; done < <(sort -u f)\n"
    "mapfile -t L <f; show ${L[2]}",
    "function g { show 1; return; show 2; }; g; (A=5)\n"
    "false || show 3; true || show 4; exit; show 5",
    "IFS=, read -ra L <<< a,b; show ${L[1]} $(echo 0,1,2 | tr ',' '\\n' | wc -l) >&1 last",
    "read -r -d '' C <<E\na\nb\nE\nshow $C $(echo \"$(echo ')')\")",
]


@pytest.mark.parametrize("text", AS_BASH_DOES)
def test_words_are_what_bash_makes_of_them(text, tmp_path):
    show = "show() { printf '<%s>' \"$@\"; echo; }; export -f show\n"
    real = subprocess.run(
        ["bash", "-c", show + text],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=20,
        check=False,
    )
    trace = evaluate(text)
    shown = [
        "".join(f"<{w.text}>" for w in c.words[1:]) for c in trace.commands if c.name == "show"
    ]
    assert shown == real.stdout.splitlines() != []
    assert not trace.syntax_errors


def test_a_word_leads_back_through_strings_and_shells_to_where_it_was_written():
    text = 'N=4\nRUN="go --n=$N \\\n  x.py"\nbash -c "$RUN"\n'
    _, flag, entry = evaluate(text).commands[-1].words
    count = flag.cut(4)
    assert text[entry.place.start : entry.place.end] == "x.py"
    assert text[count.place.start : count.place.end] == "$N"
    assert (count.number, count.parts[0].span.line, entry.line) == (4, 1, 3)


def test_context():
    text = "set -eo pipefail\na | b &\nc || exit 1\nif [ -f x ]; then V=1; d; fi\ne $V"
    found = {command.name: command for command in evaluate(text).commands}
    assert found["a"].context.piped and found["a"].context.background and found["a"].pipefail
    assert found["c"].context.or_exit and found["c"].errexit
    assert found["d"].context.conditional and not found["e"].context.conditional
    assert found["e"].words[1].assumed


def test_statements_name_what_they_define_and_use():
    text = "export A=1\nf() { echo $B; }\ncat > c.json <<E\n$A\nE\nf --config=./c.json\n"
    first, function, writer, user = evaluate(text).statements
    assert first.defines.variables == first.exports == {"A"}
    assert function.defines.functions == user.uses.functions == {"f"}
    assert writer.defines.files == user.uses.files == {"c.json"}
    assert (writer.uses.variables, writer.span.line, writer.end_line) == ({"A"}, 3, 5)


def test_files_are_read_or_recorded():
    trace = evaluate("source $W/conf/env.sh\n. gone.sh\nrun $A", {"env.sh": "A=5\r\n"})
    assert trace.commands[-1].words[1].parts[0].span.file == "env.sh"
    assert [(each.name, each.line) for each in trace.unread] == [("gone.sh", 2)]


@pytest.mark.parametrize(
    "text",
    [
        "A=xx\n" + "A=$A$A$A$A\n" * 60,
        "A=(x x)\n" + "A=(${A[@]} ${A[@]})\n" * 60,
        "f() { f; f; g; }; g() { f; g; }; f",
        "A='eval $A; eval $A'; eval $A",
        "for a in {1..9}; do " * 12 + "x" + "; done" * 12,
        "echo x >f\n" + "cat f f >>f\n" * 60,
        "while [ 1 ]; do echo $((9**9**9**9)); done",
    ],
    ids=range(7),
)
def test_evaluation_is_bounded(text):
    assert len(evaluate(text).commands) < 40_000


@pytest.mark.parametrize(
    "text", ["echo " + "$(" * 500, "( " * 500 + "x" + " )" * 500], ids=["$(", "("]
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(MapleError, match="40 levels"):
        evaluate(text)


@pytest.mark.parametrize(
    "guard",
    [
        "squeue -u me | grep -q other && exit 1",
        "./is-done && exit",
        "ls done.txt && { echo finished; exit 0; }",
        "pgrep trainer && echo busy && exit 1",
    ],
)
def test_an_exit_that_rests_on_a_program_may_not_be_taken(guard):
    last = evaluate(f"{guard}\npython train.py\n").commands[-1]
    assert (last.name, last.context.conditional) == ("python", False)
