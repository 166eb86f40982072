"""Tables, prose and commands fit 80 columns, and lose nothing."""

import subprocess
from collections import Counter
from shlex import join

from hypothesis import given
from hypothesis import strategies as st
from support import too_wide

from detmpi.core.formatting import table
from detmpi.core.prose import command, listed, wrapped

words = st.one_of(st.integers(1, 12), st.integers(70, 90)).map(lambda length: "w" * length)
sentences = st.lists(words, min_size=1, max_size=20).map(" ".join)


@given(sentences, st.integers(0, 8))
def test_prose_keeps_its_words(text, indent):
    for shown in wrapped(text, indent), listed({"name": text}).removeprefix("name:"):
        assert shown.split() == text.split()
        assert not too_wide(shown)
        assert wrapped(shown) == shown


@given(st.lists(st.one_of(words, st.just("a b's \\ c"), st.just("$x `")), max_size=12))
def test_a_shell_reads_a_continued_command_alike(arguments):
    shown = command(join(["printf", "%s\\n", "first", *arguments]))
    assert not too_wide(shown)
    done = subprocess.run(["sh", "-c", wrapped(shown)], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["first", *arguments]


def test_a_command_in_a_sentence_is_not_broken_in_passing():
    assert wrapped("word " * 14 + "try `detmpi data fetch a9a`.").endswith(
        "try\n`detmpi data fetch a9a`."
    )
    long = f"detmpi report {'a' * 40}.h5 {'b' * 40}.h5"
    assert wrapped(f"see `{long}`") == f"see\n`{long[:57]} \\\n    {long[58:]}`"


@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=4), st.integers(0, 25))
def test_a_table_shows_every_figure_once(texts, count):
    header = ["run", "log", *(f"heading h{column}" for column in range(count))]
    rows = [
        [f"{label} r{row}", log, *(f"{row}.{column}" for column in range(count))]
        for row, (label, log) in enumerate(texts)
    ]
    shown = table(header, rows, 2)
    assert not too_wide(shown)
    found = Counter(shown.split())
    assert all(found[cell] == 1 for row in rows for cell in row[2:])
    assert all(found[f"h{column}"] == 1 for column in range(count))
    assert set(" ".join(cell for row in rows for cell in row).split()) <= found.keys()


def test_a_second_part_repeats_what_tells_the_rows_apart():
    header = ["run", "ranks", "median round", "total seconds", "bytes sent"]
    rows = [["gd", "1", "1 ms", "10 s", "1 kB"], ["gd", "2", "2 ms", "20 s", "2 kB"]]
    assert table(header, rows, width=28).split("\n") == [
        "            median    total",
        "run  ranks   round  seconds",
        "---  -----  ------  -------",
        "gd       1    1 ms     10 s",
        "gd       2    2 ms     20 s",
        "",
        "run  ranks  bytes sent",
        "---  -----  ----------",
        "gd       1        1 kB",
        "gd       2        2 kB",
    ]
