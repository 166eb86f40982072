"""Test files and clients' files that another program wrote mean what the first file means."""

import numpy as np
import pytest

import detmpi
from detmpi import Config, InputError
from detmpi.comm.group import Group
from detmpi.data.load import read
from detmpi.run.setup.distribute import Data
from detmpi.store.identity import differences


@pytest.fixture
def saved(tmp_path):
    def save(*contents):
        paths = [tmp_path / f"{i}.csv" for i in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
        return paths

    return save


def pooled(folder, **options):
    rows = read(str(folder), **options).rows
    labels = rows.classes[rows.codes(slice(None))]
    return rows.take(np.arange(rows.shape[0])).toarray().tolist(), labels.tolist()


def with_test(training, test, **options):
    return Data(Config(data=training, test_data=test, **options), Group())


def test_a_test_file_that_was_filled_with_its_own_means_is_refused(saved, tmp_path):
    training, test = saved("a,y\n1,0\n3,1\n", "a,y\n,0\n50,1\n")
    filled = detmpi.prepare(test, tmp_path / "filled", missing="mean")
    with pytest.raises(InputError, match=r"its own means.*--missing mean"):
        with_test(training, filled)
    dropped = detmpi.prepare(test, tmp_path / "dropped", missing="drop")
    assert with_test(training, dropped).test.matrix.toarray().tolist() == [[50]]


@pytest.mark.parametrize(("ours", "theirs"), [("", "NA"), ("?", ""), ("NaN", "#N/A")])
def test_spellings_of_a_missing_category_are_one_level(saved, tmp_path, ours, theirs):
    paths = saved(f"job,y\n{ours},0\nclerk,1\n", f"job,y\nclerk,0\n{theirs},1\n")
    assert pooled(tmp_path, one_hot=["job"])[0] == [[1, 0], [0, 1], [0, 1], [1, 0]]
    data = with_test(*paths, one_hot="job")
    assert data.test.matrix.toarray().tolist() == [[0, 1], [1, 0]]
    # The release scored such rows without the level.
    released = data.facts | {"test_reading": "{}"}
    assert "--test-data" in "".join(differences(data.facts, released, {}))
    assert not differences(data.facts, data.facts, {})


def test_na_among_codes_is_a_code(saved, tmp_path):
    paths = saved("land,y\nEU,0\nNA,1\n", "land,y\n,0\nEU,1\n")
    assert pooled(tmp_path, one_hot=["land"])[0] == [[0, 1, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0]]
    assert with_test(*paths, one_hot="land").test.matrix.toarray().tolist() == [[0, 0], [1, 0]]


def test_truths_are_ones_and_zeros_but_other_words_are_not(saved, tmp_path):
    saved("a,y\n5,FALSE\n", "a,y\n6,1\n7,0\n", "a,y\n8,True\n")
    assert pooled(tmp_path)[1] == ["0", "1", "0", "1"]
    saved("a,y\n5,no\n", "a,y\n6,1\n7,0\n", "a,y\n8,yes\n")
    with pytest.raises(InputError, match=r"1\.csv: its labels are numbers.*no, yes"):
        pooled(tmp_path)


def test_the_first_file_shows_thousands_only_in_the_columns_that_have_them(saved, tmp_path):
    first = "a;b;y\n1.200,5;0,5;1\n"
    saved(first, "a;b;y\n2.200;3;0\n")
    assert pooled(tmp_path)[0] == [[1200.5, 0.5], [2200, 3]]
    saved(first, "a;b;y\n3;2.200;0\n")
    with pytest.raises(InputError, match="--decimal"):
        pooled(tmp_path)


def test_a_late_word_names_the_option_that_reads_it(saved, tmp_path):
    saved("rooms,y\n1,0\n2,1\n", "rooms,y\n3+,0\n1,1\n")
    with pytest.raises(InputError, match="--one-hot rooms"):
        pooled(tmp_path, one_hot=["text"])
    assert pooled(tmp_path, one_hot=["rooms"])[0] == np.eye(3)[[0, 1, 2, 0]].tolist()
