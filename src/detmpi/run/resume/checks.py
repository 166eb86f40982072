"""Whether a result file may be continued with these options and this data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from detmpi.config import OPTIONS, Config
from detmpi.core.errors import InputError
from detmpi.core.options import Affects, flag, shown
from detmpi.data.options import FORMATS
from detmpi.run.progress import Progress
from detmpi.run.spec import RunSpec

if TYPE_CHECKING:
    from detmpi.store.output import Output
    from detmpi.store.reader import Result

# Options that may change before a resume. `check_same_data` compares what was read instead.
_FREE = Affects.SOURCE, Affects.DATA, Affects.NOTHING
# Options that describe a file's format, and so are not inherited if --data names another file.
_OF_FILE = {"format", *(name for options in FORMATS.values() for name in options)}
_SEARCHED = "step_multiplier", "layer_multipliers"  # by --tune
_OF_THIS_START = {"out", "force", "resume", "same_code", "quiet"}  # never taken from the file


def config_to_run(config: Config, output: Output | None, progress: Progress) -> Config:
    """On the server: the given options, or with --resume those that continue the file."""
    assert output
    if not output.earlier:
        if config.resume:
            progress.say(f"{output.path} does not exist yet, so the job starts anew")
        return config.with_default_target()  # a stored job keeps its own, even if that is none
    continued = continued_config(config, output.earlier)
    inherited = [
        f"{flag(name)} {shown(getattr(continued, name))}"
        for name, option in OPTIONS.items()
        if option.affects is not Affects.NOTHING and name not in config.given
        if getattr(continued, name) != getattr(config, name)
    ]
    if inherited:
        progress.say(f"{output.path} goes on with its own {' '.join(inherited)}")
    return continued


def stored_config(earlier: Result) -> Config:
    try:
        return Config(**earlier.config)
    except TypeError as error:
        raise InputError(f"{earlier.path} comes from a newer detmpi ({error})") from None


def continued_config(config: Config, earlier: Result) -> Config:
    """The options to resume with. One that is not given takes the file's value.

    There may be more rounds or more methods. All else that is given must be the same.
    """
    stored = stored_config(earlier)
    given = {name: getattr(config, name) for name in config.given | _OF_THIS_START}
    changed = [name for name in OPTIONS if name in given and given[name] != getattr(stored, name)]
    # An option that no run uses is refused, unless the stored job has accepted it already.
    accepted = {*(stored.if_applicable or ()), *(config.if_applicable or ())}
    if "method" in changed:  # an option may have served only a method that is now left out
        accepted |= stored.given - config.given
    given["if_applicable"] = sorted(accepted) or None
    forgotten = dict.fromkeys(_OF_FILE if "data" in changed else ())
    continued = stored.overridden(**forgotten | given)
    refuse(
        earlier,
        [
            f"{flag(name)} was {shown(getattr(stored, name))} and is now {shown(given[name])}"
            for name in changed
            # Another tag would also label the runs that were made under the first.
            if (OPTIONS[name].affects not in _FREE or name == "tag")
            and not _is_growth(name, stored, continued, earlier)
        ],
    )
    return continued


def _is_growth(name: str, stored: Config, continued: Config, earlier: Result) -> bool:
    """Whether the change of this option only adds to what the file holds."""
    before, now = getattr(stored, name), getattr(continued, name)
    if name == "method":  # one that never ran, perhaps since it failed, may be left out
        ran = {run.attributes["method"] for run in earlier.runs.values()}
        return all(entry in now or entry.partition(",")[0] not in ran for entry in before)
    # Rounds cannot grow if they are swept, being part of the runs' names, or if tuning used them.
    return name == "rounds" and len(before) == len(now) == 1 and not stored.tune and before < now


def grows(continued: Config, earlier: Result) -> bool:
    """Whether a `continued_config` asks for more than the file was made for."""
    methods = {*stored_config(earlier).method}
    return has_new_rounds(continued, earlier) or {*continued.method} != methods


def has_new_rounds(continued: Config, earlier: Result) -> bool:
    """Even the same number is new if it is now given, since it displaces a method's default."""
    stored = stored_config(earlier)
    return continued.rounds != stored.rounds or "rounds" in continued.given - stored.given


def check_same_data(facts: dict[str, Any], earlier: Result) -> None:
    from detmpi.store.identity import differences  # it loads parsers, which other ranks do not need

    reasons = differences(facts, earlier.data, earlier.config)
    refuse(earlier, reasons, "Read the data as then, or choose")


def check_same_runs(specs: Mapping[str, RunSpec], earlier: Result) -> None:
    """Catches what comparing the options cannot.

    An option that is now given with the value that it had by default looks unchanged. But being
    given, it displaces a method's own default.
    """
    changes = []
    for run in earlier.runs.values():
        name = run.attributes.get("tuned_run", run.name)  # a trial belongs to its run
        # An outdated run never goes on, and its method's defaults may have been others.
        if (spec := specs.get(name)) and "outdated" not in run.attributes:
            free = {"rounds", *(_SEARCHED if "tuning" in run.attributes else ())}
            changes += [
                f"{name} ran with {flag(option)} {was} and would now run with {spec[option]}"
                for option in sorted(spec.algorithm.traits.defaults.keys() - free)
                if (was := run.attributes.get(option)) not in (None, spec[option])
                if spec[option] is not None
            ]
    refuse(earlier, list(dict.fromkeys(changes)))


def refuse(earlier: Result, reasons: list[str], advice: str = "Undo that, or choose") -> None:
    if reasons:
        raise InputError(
            f"cannot resume {earlier.path}: {'; '.join(reasons)}. {advice} another --out"
        )
