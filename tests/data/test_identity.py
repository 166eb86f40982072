"""Whether two results are of the same data."""

import pytest

from detmpi.data.dataset import Dataset
from detmpi.data.load import read
from detmpi.store.identity import differences, identity

# The attributes of /data in the first release.
RELEASED = "name", "source", "sha256", "shape", "nonzeros", "index_base", "label_mapping", "scale"


@pytest.fixture
def facts(tmp_path):
    """Of a table whose columns differ in nothing but their order."""
    (tmp_path / "t.csv").write_text("sick,a,b,target\n1,1,0,0\n0,1,1,0\n0,0,1,1\n1,0,0,1\n")

    def of(released=False, **options):
        source = read(str(tmp_path / "t.csv"), **options)
        found = Dataset.for_problem("signs", source, None, "none").facts()
        return {name: found[name] for name in RELEASED} if released else found

    return of


def key(facts, **config):
    return tuple(identity(facts, config).values())


def test_spellings_of_one_column_are_one_objective(facts):
    keys = [key(facts(label_column=spelling)) for spelling in (None, "4", "last", "TARGET")]
    keys += [key(facts(released=True), label_column=spelling) for spelling in ("4", "Target")]
    assert len(set(keys)) == 1
    assert key(facts(drop_column=["a", "3"])) == key(facts(drop_column=["b", "2"]))
    assert key(facts(label_column="sick")) == key(facts(released=True, label_column="1"))


def test_other_labels_or_columns_are_other_objectives(facts):
    readings = [{}, {"label_column": "sick"}, {"label_column": "a"}]
    readings += [{option: [name]} for option in ("drop_column", "one_hot") for name in "ab"]
    assert len({key(facts(**reading)) for reading in readings}) == len(readings)
    released = facts(released=True)
    assert len({key(released), key(released, label_column="a"), key(facts())}) == 3


def test_a_released_result_differs_only_if_its_table_now_reads_otherwise(facts):
    released = facts(released=True, label_column="1")
    assert differences(facts(), released, {"label_column": None}) == [
        "the label was column 1 and is now column 4 'target'; --label-column 1 keeps it"
    ]
    assert differences(facts(label_column="sick"), released, {"label_column": None}) == []
    assert differences(facts(), facts(released=True), {"label_column": "target"}) == []


def test_differences_are_named(facts):
    stored = facts(drop_column=["a"])
    [found] = differences(facts(drop_column=["b"]), stored, {})
    assert "columns left out: 2 then, 3 now" in found
    [found] = differences(stored | {"test_sha256": "f00"}, stored, {})
    assert "--test-data differs" in found


def test_other_decimal_marks_and_rules_for_gaps_are_other_data(tmp_path):
    (tmp_path / "t.csv").write_text("a;b;y\n1.200;1;0\n3.400;?;1\n5.600;2;1\n")
    found = [
        Dataset.for_problem("signs", read(str(tmp_path / "t.csv"), **options), None, "none").facts()
        for decimal in ".,"
        for options in [{"decimal": decimal, "missing": rule} for rule in ("drop", "mean")]
    ]
    assert len(set(map(key, found))) == 4
    assert all(differences(facts, found[0], {}) for facts in found[1:])
    assert differences(found[0], found[0] | {"delimiter": ","}, {}) == ["--delimiter was ','"]
