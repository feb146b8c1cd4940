"""A project's `dvc.yaml` names its format, so that steadfit never runs a pipeline written for another release."""

from ruamel.yaml import YAML, YAMLError

from steadfit.errors import UserError
from steadfit.paths import PIPELINE

FORMAT = 4


def read_format() -> int | None:
    """The format of the project in the current folder, or None if there is none. A newer one is an error."""
    try:
        stage = YAML(typ="safe").load(PIPELINE)["stages"]["configure"]
        found = stage.get("meta", {}).get("project_format", 1)  # 0.1.0 wrote none
    except (FileNotFoundError, KeyError, TypeError):
        return None
    except (YAMLError, AttributeError) as error:
        raise UserError(f"{PIPELINE} cannot be read: {' '.join(str(error).split())}") from None
    if found not in range(1, FORMAT + 1):
        raise UserError(f"This project has format {found}, and this steadfit reads up to {FORMAT}. Upgrade steadfit.")
    return found


def require_current_format() -> None:
    if read_format() not in (None, FORMAT):
        raise UserError("This project was made by an earlier steadfit. Run `steadfit upgrade` here first.")
