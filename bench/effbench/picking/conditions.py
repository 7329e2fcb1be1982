"""Which of a run's conditions is meant, and the options that say so."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from effbench.errors import InputError
from effbench.records import Setting
from effbench.wording import one_line

_OPTIONS: dict[str, Callable[[Setting], object]] = {
    "--device": lambda setting: setting.device,
    "--power-mode": lambda setting: setting.machine["board"]["power_mode"] or "",
    "--batch": lambda setting: setting.condition.batch,
    "--threads": lambda setting: setting.condition.threads,
    "--fps": lambda setting: setting.condition.fps or 0,
}


def distinguishing(settings: Sequence[Setting]) -> dict[str, list[str]]:
    """The options in which the settings differ, with each one's value for them."""
    values = {option: [_text(of(setting)) for setting in settings] for option, of in _OPTIONS.items()}
    return {option: texts for option, texts in values.items() if len(set(texts)) > 1}


def select(settings: Sequence[Setting], wanted: Mapping[str, object]) -> int:
    """The index of the one setting that has these options' values. None leaves an option open."""
    left = list(range(len(settings)))
    for option, value in wanted.items():
        if value is not None:
            have = {index: _text(_OPTIONS[option](settings[index])) for index in left}
            left = [index for index in left if have[index] == _text(value)]
            if not left:
                raise InputError(
                    f"Nothing was measured with {option} {_text(value)}. Choose from: {_list(have.values())}."
                )
    if len(left) == 1:
        return left[0]
    if choices := distinguishing([settings[index] for index in left]):
        asked = " and ".join(f"{option} ({_list(texts)})" for option, texts in choices.items())
        raise InputError(f"There are {len(left)} conditions, each with its own best variant. Choose one with {asked}.")
    raise InputError("These runs differ in their machine, images or reference, so they do not compare. Name one.")


def _text(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _list(texts: Iterable[str]) -> str:
    return one_line(", ".join(dict.fromkeys(texts)))
