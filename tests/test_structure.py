"""The source has no circle of imports, and no two classes of one name. It is read, not run."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest
from support import ROOT


def parse(package):
    """{module: (the package that its relative imports start from, its syntax tree)}."""
    modules = {}
    for path in sorted(package.rglob("*.py")):
        parts = path.relative_to(package.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        modules[name] = ".".join(parts[:-1]), ast.parse(path.read_bytes())
    return modules


def imports(modules):
    """(importer, imported) for every import, even in a function or under TYPE_CHECKING."""
    pairs = set()
    for name, (package, tree) in modules.items():
        statements = tree.body
        if "." not in name:  # the top __init__ names its lazy public API for type checkers
            statements = [node for node in statements if not is_for_type_checkers(node)]
        for node in (node for statement in statements for node in ast.walk(statement)):
            if isinstance(node, ast.Import):
                pairs |= {(name, alias.name) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                members = [f"{source}.{alias.name}" for alias in node.names]
                pairs |= {(name, member if member in modules else source) for member in members}
    return {(importer, imported) for importer, imported in pairs if imported in modules}


def is_for_type_checkers(node):
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def between_siblings(pairs):
    """Each pair cut back to where its two names part: (a.b.x, a.c.y) becomes (a.b, a.c)."""
    siblings = set()
    for pair in pairs:
        one, other = (name.split(".") for name in pair)
        for depth in range(1, 1 + min(len(one), len(other))):
            if one[:depth] != other[:depth]:
                siblings.add((".".join(one[:depth]), ".".join(other[:depth])))
                break
    return siblings


def circles(pairs):
    """Each as "a -> b -> a". A circle that is found is cut open, so that the next one shows."""
    pairs, found = set(pairs), []
    while True:
        order = TopologicalSorter()
        for importer, imported in sorted(pairs):
            order.add(imported, importer)
        try:
            order.prepare()
        except CycleError as error:
            path = error.args[1]
            found.append(" -> ".join(path))
            pairs.remove((path[0], path[1]))
        else:
            return found


def namesakes(modules):
    """{class name: its modules}, for the names that several classes have."""
    homes = defaultdict(list)
    for name, (_, tree) in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(name)
    return {name: found for name, found in homes.items() if len(found) > 1}


@pytest.fixture(scope="module")
def source():
    return parse(ROOT / "src/detmpi")


def test_modules_import_in_no_circle(source):
    pairs = imports(source)
    assert ("detmpi.__main__", "detmpi.cli.main") in pairs
    assert circles(pairs) == []


def test_sibling_packages_import_in_no_circle(source):
    assert circles(between_siblings(imports(source))) == []


def test_no_two_classes_have_one_name(source):
    assert namesakes(source) == {}


@pytest.fixture
def made_up(tmp_path):
    def package(files):
        for name, text in ({"__init__": "", "a/__init__": "", "b/__init__": ""} | files).items():
            path = tmp_path / "top" / f"{name}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return parse(tmp_path / "top")

    return package


@pytest.mark.parametrize(
    "back",
    [
        "import top.a.x",
        "from top.a import x",
        "from .x import Thing",
        "def later():\n    from top.a.x import Thing",
        "if TYPE_CHECKING:\n    from . import x",
    ],
)
def test_a_circle_of_modules_is_found(made_up, back):
    modules = made_up({"a/x": "from top.a.y import Other", "a/y": back})
    [circle] = circles(imports(modules))
    assert set(circle.split(" -> ")) == {"top.a.x", "top.a.y"}


def test_only_the_lazy_names_of_the_top_package_are_excused(made_up):
    lazy, back = "if TYPE_CHECKING:\n    import top.a.x", "from top import Thing"
    assert not circles(imports(made_up({"__init__": lazy, "a/x": back})))
    assert circles(imports(made_up({"__init__": "import top.a.x", "a/x": back})))
    assert circles(imports(made_up({"a/__init__": lazy, "a/x": "from top.a import Thing"})))


def test_a_circle_of_packages_is_found_where_no_module_is_in_one(made_up):
    files = {"a/x": "import top.b.x", "b/x": "", "b/y": "import top.a.y", "a/y": ""}
    pairs = imports(made_up(files))
    assert circles(pairs) == []
    [circle] = circles(between_siblings(pairs))
    assert set(circle.split(" -> ")) == {"top.a", "top.b"}


def test_namesakes_are_found(made_up):
    files = {"a/x": "class Job: ...\nclass Own: ...", "b/y": "def f():\n    class Job: ..."}
    assert namesakes(made_up(files)) == {"Job": ["top.a.x", "top.b.y"]}
