"""How this copy of steadfit was installed. It is not on PyPI, so its bare name would find nothing, or a stranger's."""

import json
from importlib.metadata import distribution


def requirement(extra: str = "") -> str:
    """What to give pip to install this same copy."""
    installed = distribution("steadfit")
    name = f"steadfit[{extra}]" if extra else "steadfit"
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"{name} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"{name} @ {origin['url']}" if origin else f"{name}=={installed.version}"
