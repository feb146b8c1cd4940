"""Changes entries of `params.yaml`, and keeps its order, its style and every comment."""

import io
import re
from collections import Counter
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

COMMENT = re.compile(r"(?m)(?<!\S)#.*")


def with_entries(text: str, datasets: dict[str, Any], runs: dict[str, Any]) -> str:
    """Each of these entries becomes just what is given. Where they all are already, the text stays as it is."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 10**6
    yaml.indent(mapping=2, sequence=4, offset=2)
    params = yaml.load(text) or CommentedMap()
    changed = [
        (section, name, entry)
        for section, entries in (("datasets", datasets), ("runs", runs))
        for name, entry in entries.items()
        if params.setdefault(section, CommentedMap()).get(name) != entry
    ]
    for section, name, entry in changed:
        _update(params[section], name, entry)
    if not changed:
        return text
    yaml.dump(params, edited := io.StringIO())
    # A comment belongs to the value before it, and goes with that. It then stands above the section instead.
    before, after = (Counter(map(str.rstrip, COMMENT.findall(own))) for own in (text, edited.getvalue()))
    lost = "".join(f"{own}\n" for own in (before - after).elements())
    return re.sub(f"(?m)^(?={changed[-1][0]}:)|\\Z", lambda _: lost, edited.getvalue(), count=1)


def _update(block: Any, key: str, value: Any) -> None:
    if isinstance(value, dict) and isinstance(own := block.get(key), CommentedMap):
        if own.merge:  # it cannot lose a key that it shares with another entry
            block[key] = _styled(value, flow=False)
            return
        for inner in own.keys() - value.keys():
            del own[inner]
        for inner, item in value.items():
            if inner not in own or own[inner] != item:
                own[inner] = _styled(item)
    else:
        block[key] = _styled(value, flow=False)


def _styled(value: Any, flow: bool = True) -> Any:
    """A setting stands on one line."""
    if isinstance(value, dict):
        value = CommentedMap({key: _styled(item) for key, item in value.items()})
    elif isinstance(value, list):
        value = CommentedSeq(map(_styled, value))
    else:
        return value
    if flow:
        value.fa.set_flow_style()
    return value
