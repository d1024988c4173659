"""The error for input that the user can put right."""

import difflib
from collections.abc import Collection, Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; the command shows it and exits with status 2."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choices, or nothing if none is close."""
    close = difflib.get_close_matches(word, list(choices), n=3)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def require_choice(kind: str, word: str, choices: Collection[str]) -> None:
    if word not in choices:
        hint = suggest(str(word), choices) or f" Choose from {', '.join(choices)}."
        raise InputError(f"Unknown {kind} {word!r}.{hint}")


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit in one of our messages."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
