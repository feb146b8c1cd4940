"""The short card that goes with an exported model."""

from datetime import date, timedelta
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from steadfit.bundle.manifest import Manifest, saved_scores
from steadfit.data.images.encoding import LOST_ON_WHITE
from steadfit.report.summary import escape
from steadfit.schema.inputs import CategoryColumn, InputColumn


def model_card(bundle: Path, manifest: Manifest) -> str:
    templates = Environment(
        loader=PackageLoader("steadfit.deploy", "."), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"text": escape, "python": _as_python}
    columns = manifest.columns
    return templates.get_template("card.md.jinja").render(
        run=bundle.name,
        manifest=manifest,
        kept=manifest.kept(manifest.best_seed),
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


def _as_python(value: Any) -> str:
    return repr(value).replace("`", r"\x60")  # which could end the code block
