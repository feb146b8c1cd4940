"""Keeps stray names, notes and contact details out of all that is stored or shown."""

import numpy as np
import pandas as pd

from steadfit.inputs.table.names import HIDDEN, RARE_FROM, category_key, tags_of
from steadfit.inputs.text.contacts import AT, masked_texts
from steadfit.schema.inputs import StoredColumn, digest

EMAIL = rf"[^\s@]+{AT}[^\s@]+\.\pL{{2,}}"
FEW = 5  # people
COMMON = 0.1  # of the rows, or of the people where those are known


def stray_notes(cells: pd.Series) -> np.ndarray:
    """Whether each cell is a remark in a column of codes or classes: rare, and far longer than the usual cell."""
    words = cells.str.count(" ") + 1
    is_long = (words >= 4) & (words > 2 * words[cells != ""].quantile(0.9))
    return (is_long & (cells.map(cells[is_long].value_counts()) <= 2)).to_numpy()


def stray_contacts(cells: pd.Series) -> np.ndarray:
    """Whether each cell holds an email address, or a street or a phone number in a column of other things."""
    values = cells[cells != ""].drop_duplicates()
    has_letters = values.str.contains(r"\pL")
    # One word with letters is a code, as a UUID is. So are bare digits, where most of the column is like that.
    values = values[(has_letters & values.str.contains(r"\s")) | (~has_letters & (has_letters.mean() > 0.5))]
    found = values[masked_texts(values) != values]
    is_stray = cells.isin(found) & (len(found) <= len(has_letters) / 2)
    return (is_stray | cells.str.contains(EMAIL)).to_numpy(bool)


def hide_private(column: StoredColumn, codes: np.ndarray, owners: np.ndarray) -> StoredColumn:
    """Puts a digest in place of each category that few people share, or that holds an address or a phone number.

    That is where a stray note or name ends up, and a model could learn little from it. The longer the text, the more
    have to share it. `owners` numbers each row's person.
    """
    separator = column.format.separator
    tags = pd.Series([tags_of(text, separator) for text in column.categories]).explode().astype("str")
    holders = pd.DataFrame({"code": codes, "owner": owners}).drop_duplicates().join(tags.rename("tag"), on="code")
    sharing = tags.map(holders.groupby("tag")["owner"].nunique()).fillna(0)
    is_rare = (sharing < tags.str.count(r"\pL{2,}").clip(2, FEW)) & (len(codes) >= RARE_FROM)
    # A street or a phone number that fills so many rows is that of a shop or a desk, and may matter.
    is_common = (sharing >= max(2 * FEW, COMMON * len(np.unique(owners)))) & ~tags.str.contains(EMAIL)
    private = {*tags[(is_rare | (stray_contacts(tags) & ~is_common)) & (tags != "")].tolist()}

    def shown(tag: str) -> str:
        mark = HIDDEN.replace(" ", "\xa0") if separator == " " else HIDDEN  # so that it stays one tag
        return mark + digest(category_key(tag, column.format.match)) if tag in private else tag

    categories = [separator.join(map(shown, tags_of(text, separator))) for text in column.categories]
    spellings = {name: others for name, others in column.spellings.items() if name not in private}
    return column.model_copy(update={"categories": categories, "spellings": spellings})
