"""What all settings and stored descriptions share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from ruamel.yaml import YAML, YAMLError

from steadfit.errors import UserError
from steadfit.paths import replacing

GENERATED = "# {} is written by `steadfit configure`. Edit params.yaml instead."


def as_list(names: str | list[str] | None) -> list[str]:
    return names if isinstance(names, list) else [names] if names else []


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Count = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
Seed = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_not_boolean)]
Columns = Annotated[list[str], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
HeightWidth = Annotated[
    tuple[Count, Count], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value, value))
]


class Frozen(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, serialize_by_alias=True
    )


class Config(Frozen):
    """The resolved settings of one stage, as a YAML file with sorted keys."""

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            raise UserError(f"There is no {path}. Check the name, and run `dvc repro` in the project's folder.")
        try:
            content = YAML(typ="safe", pure=True).load(path)
            return cls.variant_for(content).model_validate(content)
        except (ValidationError, YAMLError, TypeError):
            raise UserError(f"{path} is damaged, or from another release of steadfit. Run `dvc repro`.") from None

    @classmethod
    def variant_for(cls, content: dict[str, Any]) -> type[Any]:
        """The class that describes this content, where there are several."""
        return cls

    def write(self, path: Path) -> None:
        yaml = YAML(typ="safe", pure=True)
        yaml.default_flow_style = False
        with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
            file.write(GENERATED.format(path.name) + "\n")
            yaml.dump(self.model_dump(mode="json"), file)


class Stored(Frozen):
    """A JSON file that outlives the release which wrote it. A change of shape raises `format`."""

    format: int = 1

    @classmethod
    def read(cls, path: Path, migrate: Callable[[dict[str, Any], Path], dict[str, Any]] | None = None) -> Self:
        """`migrate` gives the content of an older file in today's format."""
        try:
            content = json.loads(path.read_bytes())
            current = cls.model_fields["format"].default
            if content["format"] > current:
                raise UserError(f"{path} has format {content['format']}, from a newer steadfit. Upgrade steadfit.")
            if migrate and content["format"] < current:
                content = migrate(content, path) | {"format": current}
            return cls.model_validate(content)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(f"{path} is damaged. Copy it again, or run `dvc repro`.") from None

    def write(self, path: Path) -> None:
        with replacing(path) as partial:
            partial.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8", newline="\n")
