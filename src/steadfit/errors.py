"""Errors that the user can act on."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec

from steadfit import paths
from steadfit.installation import requirement

EXTRAS = {"pretrained": ["timm"], "export": ["onnx", "onnxscript", "onnxruntime"], "tune": ["optuna"]}


class UserError(Exception):
    """Gives the cause and the way out. The command prints it with no traceback.

    `key` is the setting at fault, if any. Each enclosing `at` block puts its own key in front.
    """

    separator = ": "

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key

    def __str__(self) -> str:
        return f"{paths.PARAMS}: {self.key}{self.separator}{self.args[0]}" if self.key else self.args[0]


class SettingError(UserError):
    """Its message completes a sentence that begins with the key: `epoch` "is not a setting"."""

    separator = " "


@contextmanager
def at(key: str) -> Iterator[None]:
    """Adds a place in `params.yaml`, such as `runs.digits-cnn`, to any UserError from the block."""
    try:
        yield
    except UserError as error:
        error.key = f"{key}.{error.key}" if error.key else key
        raise


def suggest(word: str, options: Iterable[str], otherwise: str | None = None) -> str:
    """A sentence that offers the closest option. If none is close it is `otherwise`, or a list of them all."""
    by_lower_case = {option.lower(): option for option in sorted(options)}
    if closest := get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7):
        return f'Did you mean "{by_lower_case[closest[0]]}"?'
    return f"Choose from: {', '.join(by_lower_case.values())}." if otherwise is None else otherwise


def without_password(text: str) -> str:
    """`text` with the user and password of every address in it hidden."""
    return re.sub(r"(\w://)\S*@|[^\s:]+:[^\s/]*@", r"\1***@", text)


def require_extra(extra: str) -> None:
    if not all(map(find_spec, EXTRAS[extra])):
        raise UserError(f'This needs the `{extra}` extra. Install it with: pip install "{requirement(extra)}"')
