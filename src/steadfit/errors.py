"""Errors that the user can act on."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec

from steadfit import paths
from steadfit.installation import requirement

PLAIN_WORD = r"(?i)(?!(?:y|n|yes|no|on|off|true|false|null)$)[a-z/][\w./-]*"  # what YAML reads as text with no quotes
EXTRAS = {
    "pretrained": ["timm"],
    "text": ["transformers"],
    "export": ["onnx", "onnxscript", "onnxruntime"],
    "tune": ["optuna"],
}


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


@contextmanager
def reported_as(key: str, hint: str = "") -> Iterator[None]:
    """Blames the setting `key` for a library's or a user's own code that fails in the block."""
    try:
        yield
    except (TypeError, ValueError, RuntimeError, LookupError, AttributeError, NameError, AssertionError) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise SettingError(f"does not work as set: {cause.rstrip('.')}. {hint}".rstrip(), key) from error


def suggest(word: str, options: Iterable[str], otherwise: str | None = None) -> str:
    """A sentence that offers the closest option. If none is close it is `otherwise`, or a list of them all."""
    by_lower_case = {option.lower(): option for option in sorted(options)}
    if closest := get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7):
        return f'Did you mean "{by_lower_case[closest[0]]}"?'
    return f"Choose from: {', '.join(by_lower_case.values())}." if otherwise is None else otherwise


def setting_line(key: str, names: str | list[str] | dict[str, str]) -> str:
    """A line for the user to paste into `params.yaml`."""
    return f"{key}: {as_yaml(names)}"


def as_yaml(names: str | list[str] | dict[str, str]) -> str:
    """On one line. The quotes keep `no`, `010` and `a, b` as they are for every parser."""
    if isinstance(names, str):
        return names if re.fullmatch(PLAIN_WORD, names) else json.dumps(names, ensure_ascii=False)
    from ruamel.yaml import YAML  # the training loop imports this file, and does without that package
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString

    yaml = YAML()
    yaml.default_flow_style = True
    yaml.width = 10**9
    text = io.StringIO()
    quote = DoubleQuotedScalarString
    yaml.dump({k: quote(name) for k, name in names.items()} if isinstance(names, dict) else [*map(quote, names)], text)
    return text.getvalue().strip()


def without_password(text: str) -> str:
    """`text` with the user and password of every address in it hidden."""
    return re.sub(r"(\w://)\S*@|[^\s:]+:[^\s/]*@", r"\1***@", text)


def require_extra(extra: str) -> None:
    if not all(map(find_spec, EXTRAS[extra])):
        raise UserError(f'This needs the `{extra}` extra. Install it with: pip install "{requirement(extra)}"')


def require_package(module: str, package: str, path: object) -> None:
    """An export installs no reader for the rarer formats."""
    if not find_spec(module):
        raise UserError(f"Reading {path} needs one more package. Install it with: pip install {package}")
