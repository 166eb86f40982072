"""What a function says, apart from its comments, its layout and the version of Python."""

from __future__ import annotations

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

# A variable, and the attributes or constant keys that are taken of it, as in `args.reg`.
Use = tuple[str, ...]
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_WITHOUT_EFFECT = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}


class Definition(NamedTuple):
    text: str  # its syntax tree or its bytecode, written out
    uses: list[Use]  # of global, captured and imported variables
    imports: dict[str, tuple[str, str]]  # made inside it. {variable: (module, member or "")}


@cache
def definition(code: CodeType, filename: str) -> Definition:
    """From the source if that is at hand, or else from the bytecode."""
    outer = {*code.co_freevars} | {
        step.argval
        for inner in _nested(code)
        for step in dis.get_instructions(inner)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    if (node := _node_of(code, filename)) is None:
        return Definition(_bytecode(code), [(name,) for name in sorted(outer)], {})
    imports = dict(_imports(node))
    uses = {use for use in _uses(node) if use[0] in outer or use[0] in imports}
    return Definition(_text(node), sorted(uses), imports)


def captured_by(function: FunctionType) -> dict[str, Any]:
    """The variables of its closure, without those that are yet to be assigned."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _bytecode(code: CodeType) -> str:
    def argument(value: Any) -> Any:
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return _bytecode(value) if isinstance(value, CodeType) else value

    steps = [(step.opname, argument(step.argval)) for step in dis.get_instructions(code)]
    return repr([code.co_varnames, steps])


def _node_of(code: CodeType, filename: str) -> _Function | None:
    """Its syntax tree, if the source that it was compiled from can be found."""
    linecache.checkcache(filename)
    functions, compiled = _parsed("".join(linecache.getlines(filename)))
    # A file may have been edited since it was imported. A notebook's cell cannot.
    if Path(filename).is_file() and code not in compiled:
        return None
    found = [
        node
        for node in functions
        if getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
        and (not isinstance(node, ast.Lambda) or _encloses(node.body, code))
    ]
    return found[-1] if found else None  # the innermost


def _encloses(body: ast.expr, code: CodeType) -> bool:
    """Tells lambdas on one line apart."""
    first, last = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return any(
        first <= (line, start) < last
        for line, _, start, end in code.co_positions()
        if line and start is not None and start != end
    )


@cache
def _parsed(source: str) -> tuple[list[_Function], set[CodeType]]:
    """A file's functions, outer ones first, and what they compile to."""
    try:
        with warnings.catch_warnings(action="ignore"):  # importing it has shown them already
            tree = ast.parse(source)
            compiled = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return [], set()
    return [node for node in ast.walk(tree) if isinstance(node, _Function)], {*_nested(compiled)}


def _fields(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """Empty fields are left out, since newer versions of Python add some."""
    for name, value in ast.iter_fields(node):
        if isinstance(value, list):
            value = [item for item in value if not _is_remark(item, node)]
        if name not in _WITHOUT_EFFECT and value is not None and value != []:
            yield name, value


def _is_remark(item: Any, parent: ast.AST) -> bool:
    """A docstring, or an empty piece that some versions put into an f-string."""
    if isinstance(parent, ast.JoinedStr):
        return isinstance(item, ast.Constant) and not item.value
    return isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant)


def _text(node: Any) -> str:
    if isinstance(node, list):
        return f"[{','.join(map(_text, node))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (f"{name}={_text(value)}" for name, value in _fields(node))
    return f"{type(node).__name__}({','.join(fields)})"


def _uses(node: Any) -> Iterator[Use]:
    if use := _use(node):
        yield use
    elif isinstance(node, list | ast.AST):
        for child in node if isinstance(node, list) else dict(_fields(node)).values():
            yield from _uses(child)


def _use(node: Any) -> Use:
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(str(key))):
            return (*start, key) if (start := _use(owner)) else ()
    return ()


def _imports(function: _Function) -> Iterator[tuple[str, tuple[str, str]]]:
    for node in ast.walk(function):
        for name in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                yield name.asname or name.name, (module, name.name)
            else:
                yield name.asname or name.name.partition(".")[0], (name.name, "")
