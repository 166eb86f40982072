"""Each refusal of data, as a job on three ranks meets it."""

import gzip

import pytest
from support import assert_one_message

GOOD = b"1 1:1\n-1 2:1\n" * 3


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("d.svm", GOOD + b"1 2:1 2:3\n", "line 7: duplicate index 2"),
        ("d.svm", GOOD + b"1 2:x\n", "line 7: broken token"),
        ("d.svm", GOOD + b"1 2:nan\n", "is NaN"),
        ("d.svm", GOOD + b"1 2:inf\n", "is infinite"),
        ("d.svm", GOOD + b"1 999999999:1\n", "past the limit"),
        ("d.svm", b"1 1:1\n" * 4, "only one class"),
        ("d.svm", GOOD + b"2 1:1\n", "line 7: more than two classes"),
        ("d.gz", gzip.compress(GOOD * 99)[:-12], "truncated"),
        ("d.svm", b"", "empty"),
        ("d.svm", b"<!DOCTYPE html><html>", "web page"),
        ("d.svm", None, "not found; looked for"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_message_and_no_result(cli, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    done = cli("run", "--data", name, "--out", "r.h5", ranks=3, cwd=tmp_path, status=2)
    assert_one_message(done, name, cause)
    assert {path.name for path in tmp_path.iterdir()} <= {name}
