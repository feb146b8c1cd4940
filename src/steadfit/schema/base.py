"""What all settings and stored descriptions share."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from ruamel.yaml import YAML

from steadfit.errors import UserError

Metric = Literal["accuracy", "balanced_accuracy", "macro_f1"]


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_switch)]
Seed = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_not_a_switch)]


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
        return cls.model_validate(YAML(typ="safe", pure=True).load(path))

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        yaml = YAML(typ="safe", pure=True)
        yaml.default_flow_style = False
        yaml.dump(self.model_dump(mode="json"), path)


class Stored(Frozen):
    """A JSON file that outlives the release which wrote it. A change of shape raises `format` and adds a migration."""

    format: int = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        content = json.loads(path.read_bytes())
        if content["format"] > cls.model_fields["format"].default:
            raise UserError(f"{path} has format {content['format']}, from a newer steadfit. Upgrade steadfit.")
        return cls.model_validate(content)

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")
