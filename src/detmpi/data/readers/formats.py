"""Which format a file has. One that is not read is refused with the lines that convert it."""

import re
from pathlib import Path
from typing import NamedTuple

from detmpi.core.errors import InputError
from detmpi.data import text
from detmpi.data.messages import file_error

_ENDINGS = {
    **dict.fromkeys([".csv", ".tsv", ".tab"], "csv"),
    **dict.fromkeys([".svm", ".libsvm", ".svmlight"], "libsvm"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    ".npz": "npz",
    ".arff": "arff",
}
_LIBSVM_PAIR = re.compile(rb"(^|\s)(qid|[-+]?\d+):[^\s:,;]*(\s|$)")


class Foreign(NamedTuple):
    """A format that is not read, and the Python that converts it."""

    name: str
    endings: str
    start: bytes  # a pattern for its first bytes
    modules: str
    lines: str  # Python that makes `data` of the FILE


def _frame(name: str, endings: str, reader: str, start: bytes = b"") -> Foreign:
    return Foreign(name, endings, start, "pandas", f"data = pandas.{reader}")


_FOREIGN = [
    Foreign(
        "one NumPy array", ".npy", rb"\x93NUMPY", "numpy",
        "data = numpy.load('X.npy'), numpy.load('y.npy')"),
    Foreign(
        "a MATLAB file", ".mat", rb"MATLAB \d", "scipy.io",
        "arrays = scipy.io.loadmat(FILE)\ndata = arrays['X'], arrays['y'].ravel()"),
    Foreign(
        "an HDF5 file", ".h5 .hdf5", rb"\x89HDF", "h5py",
        "arrays = h5py.File(FILE)\ndata = arrays['X'][:], arrays['y'][:]"),
    Foreign(
        "an IDX file, like MNIST's", "", rb"\0\0\x08[\x01-\x03]", "numpy",
        "y = numpy.fromfile('train-labels-idx1-ubyte', 'u1', offset=8)  # unpacked\n"
        "X = numpy.fromfile('train-images-idx3-ubyte', 'u1', offset=16)\n"
        "data = X.reshape(len(y), -1) / 255, y"),
    Foreign(
        "JSON in LEAF's layout", "", rb'\s*\{\s*"(users|num_samples|user_data)"', "json",
        "users = json.load(open(FILE))['user_data'].values()\n"
        "data = [x for u in users for x in u['x']], [y for u in users for y in u['y']]"),
    Foreign("a PyTorch file", ".pt .pth", b"", "torch", "data = tuple(torch.load(FILE))  # X, y"),
    _frame("JSON", ".json", "read_json(FILE)"),
    _frame("JSON Lines", ".jsonl .ndjson", "read_json(FILE, lines=True)"),
    _frame("a workbook", ".xlsx .xlsm .xls .ods", "read_excel(FILE)", rb"\xd0\xcf\x11\xe0"),
    _frame("an Arrow file", ".feather .arrow", "read_feather(FILE)", b"ARROW1"),
    _frame("a pickle", ".pkl .pickle", "read_pickle(FILE)  # only if you trust it"),
    _frame("a Stata file", ".dta", "read_stata(FILE)"),
    _frame("a ZIP archive", ".zip", "read_csv(FILE, compression='zip')", rb"PK\x03\x04"),
]  # fmt: skip


def _ending(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in text.OPENERS else path).suffix.lower()


def by_ending(path: Path) -> str | None:
    return _ENDINGS.get(_ending(path))


def identify(path: Path) -> str:
    """By the name's ending, and else by the content."""
    ending = _ending(path)
    with text.opened(path, "rb") as file:
        start = file.read(2**16)
    if start.startswith(b"PAR1"):
        return "parquet"
    if ending != ".npz":
        by_name = [kind for kind in _FOREIGN if ending in kind.endings.split()]
        by_start = [kind for kind in _FOREIGN if kind.start and re.match(kind.start, start)]
        sure = [kind for kind in by_start if not kind.endings]  # whatever the file is called
        if foreign := sure + by_name + by_start:
            kind = foreign[0]
            raise conversion_advice(path, kind.name, kind.modules, kind.lines)
    if ending in _ENDINGS:
        return _ENDINGS[ending]
    # Only ASCII matters here, which UTF-16 pads with zero bytes.
    lines = [line.partition(b"#")[0].strip() for line in start.replace(b"\0", b"").splitlines()]
    lines = list(filter(None, lines))[:100]
    has_columns = any(re.search(rb"[\s,;|]", line) for line in lines)
    return "csv" if has_columns and not any(map(_LIBSVM_PAIR.search, lines)) else "libsvm"


def conversion_advice(path: Path, what: str, modules: str, lines: str) -> InputError:
    out = repr(f"{path.with_suffix('')}.detmpi")
    script = f"import detmpi, {modules}\n{lines}\ndetmpi.prepare(data, {out})"
    script = script.replace("FILE", repr(str(path)), 1).replace("\n", "\n    ")
    cause = f"this is {what}, which detmpi does not read. With your own names, Python converts it:"
    return file_error(path, f"{cause}\n    {script}")
