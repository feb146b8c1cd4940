"""The short card that goes with an exported model."""

import re
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from steadfit.bundle.manifest import Manifest, saved_scores
from steadfit.data.images.encoding import LOST_ON_WHITE
from steadfit.schema.inputs import CategoryColumn, InputColumn, TableInput


def model_card(bundle: Path, manifest: Manifest) -> str:
    templates = Environment(
        loader=PackageLoader("steadfit.export", "."), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"text": _as_text, "python": _as_python}
    columns = manifest.input.columns if isinstance(manifest.input, TableInput) else []
    kept = next(result.kept for result in manifest.seeds if result.seed == manifest.best_seed)
    return templates.get_template("card.md.jinja").render(
        run=bundle.name,
        manifest=manifest,
        kept=kept,
        scores=(saved_scores(bundle) or {}).get(str(manifest.best_seed)),
        example_row={column.name: _usual_value(column) for column in columns},
        kinds={column.name: column.kind for column in columns},
        lost_on_white=LOST_ON_WHITE,
    )


def _usual_value(column: InputColumn) -> Any:
    if isinstance(column, CategoryColumn):
        return column.categories[-1]
    if column.kind == "date":
        return str(date(1970, 1, 1) + timedelta(days=column.fill))
    return bool(round(column.fill)) if column.kind == "boolean" else float(f"{column.fill:.6g}")


def _as_text(value: str) -> str:
    """Markdown shows these characters, instead of obeying them."""
    return re.sub(r"([\\`*_\[\]<>&|#])", r"\\\1", " ".join(value.split()))


def _as_python(value: Any) -> str:
    return repr(value).replace("`", r"\x60")  # which could end the code block
