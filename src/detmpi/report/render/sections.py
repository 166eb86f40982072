"""Tables of what was run: steps, tuning and files."""

from collections.abc import Callable
from typing import Any

from detmpi.core.formatting import size
from detmpi.report.part import Facts
from detmpi.report.render.table import Column, Table


def steps(contest: Facts) -> Table:
    def option(name: str, meaning: str, show: Callable[[Any], str] | None = None) -> Column:
        return Column(name, lambda entry: entry["options"][name], show, meaning)

    columns = [
        Column("method", lambda entry: entry["label"]),
        option("shape", "the matrix W of the step D = γW"),
        option("rule", "how γ was found"),
        option("sketch", "the clients' compressor"),
        option("multiplier", "the factor on the rule's step"),
        option("tau", "values in a compressed message", "{:,}".format),
        option("p", "the chance of an uncompressed round", "{:.4g}".format),
        Column(
            "gm(D)",
            lambda entry: entry["step_geomean"],
            "{:.4g}".format,
            "the geometric mean of the step's eigenvalues; the larger, the better its guarantee",
        ),
        Column(
            "over proven",
            lambda entry: entry["step_over_proven"],
            "{:.3g}".format,
            "the step over the largest that has a proof; a dash if none has",
        ),
    ]
    return Table.of("Step sizes", columns, contest["entries"], page_only=True)


def tuning(found: Facts) -> Table:
    def parameters(row: Facts) -> str:
        return " ".join(f"{name}={value:.4g}" for name, value in row["parameters"].items())

    columns = [
        Column("file", lambda row: row["file"]),
        Column("run", lambda row: row["run"]),
        Column("winning multipliers", lambda row: row["multipliers"] or "unfinished"),
        *[Column("parameters", parameters)] * any(map(parameters, found["tuning"])),
        Column("warning", lambda row: "at the edge of the grid: raise --tune" * row["at_edge"]),
        Column("trials", lambda row: row["trials"], str),
        Column("diverged", lambda row: row["diverged"], str),
    ]
    return Table.of("Tuning", columns, found["tuning"])


def files(found: Facts) -> Table:
    def hosts(file: Facts) -> str:
        more = len(file["hosts"]) - 4
        return ", ".join(file["hosts"][:4]) + f" and {more} more" * (more > 0)

    columns = [
        Column("file", lambda file: file["path"]),
        Column("status", lambda file: file["status"]),
        Column("hosts", hosts),
        Column("MPI", lambda file: file["system"].get("mpi_library", "")),
        Column("kernel", lambda file: file["system"].get("kernel", "")),
        Column("ranks", lambda file: file["system"].get("ranks"), str),
        Column("allocations", lambda file: file["allocations"], str, "times that it was started"),
        Column("peak memory", lambda file: file["peak_memory"], size, "of the largest rank"),
    ]
    return Table.of("Files", columns, found["files"])
