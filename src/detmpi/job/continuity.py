"""Whether a result file may be continued with these options and this data."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from detmpi import plugins
from detmpi.config import DEFAULT_METHODS, OPTIONS, PAPER_METHODS, Config, plugin_names
from detmpi.data.options import differences
from detmpi.errors import InputError
from detmpi.options import Affects, flag

if TYPE_CHECKING:
    from detmpi.store.reader import Result

# Options that may change before a resume. `check_same_data` compares what was read instead.
_FREE = Affects.SOURCE, Affects.DATA, Affects.NOTHING


def continued_config(config: Config, earlier: Result) -> Config:
    """The options to resume with. Unset --clients and --smoothness keep their stored values.

    There may be more rounds or more methods. All else must be the same.
    """
    try:
        stored = Config(**earlier.config)
    except TypeError as error:
        raise InputError(f"{earlier.path} comes from a newer detmpi ({error})") from None
    config = replace(
        config,
        clients=config.clients or stored.clients,
        smoothness=config.smoothness or stored.smoothness,
    )
    if (config.method, stored.method) == (DEFAULT_METHODS, PAPER_METHODS):
        config = replace(config, method=stored.method)  # the default when the file was made
    config = replace(config, **_older_names(stored, config))
    before, now = asdict(stored), asdict(config)
    _refuse(
        earlier,
        [
            f"{flag(name)} was {_shown(before[name])} and is now {_shown(now[name])}"
            for name in now
            if OPTIONS[name].affects not in _FREE
            and before[name] != now[name]
            and not _is_growth(name, before, now)
        ],
    )
    return config


def _is_growth(name: str, before: dict[str, Any], now: dict[str, Any]) -> bool:
    if name == "method":
        return {*before[name]} <= {*now[name]}
    # Rounds cannot grow if they are swept, being part of the runs' names, or if tuning used them.
    single = name == "rounds" and len(before[name]) == len(now[name]) == 1 and not now["tune"]
    return single and before[name] < now[name]


def grows(continued: Config, earlier: Result) -> bool:
    """Whether a `continued_config` asks for more than the file was made for."""
    stored = Config(**earlier.config)
    return (continued.rounds, {*continued.method}) != (stored.rounds, {*stored.method})


def _older_names(stored: Config, config: Config) -> dict[str, Any]:
    """Plug-ins that the file names without their settings keep those names."""
    renamed, current = {}, plugin_names(config)
    for name, before in plugin_names(stored).items():
        now = current[name]
        if len(before) == len(now) and all(
            old == new or plugins.is_older_name(old, new)
            for old, new in zip(before, now, strict=True)
        ):
            renamed[name] = getattr(stored, name)
    return renamed


def check_same_data(facts: dict[str, Any], earlier: Result) -> None:
    _refuse(earlier, differences(facts, earlier.data, earlier.config))


def _shown(value: Any) -> str:
    if value is None:
        return "unset"
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _refuse(earlier: Result, reasons: list[str]) -> None:
    if reasons:
        raise InputError(
            f"cannot resume {earlier.path}: {'; '.join(reasons)}. Undo that, or choose "
            "another --out"
        )
