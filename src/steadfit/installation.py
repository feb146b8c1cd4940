"""How this copy of steadfit was installed. It is not on PyPI, so its bare name would find nothing, or a stranger's."""

import json
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, distribution, version

# What a saved model needs to answer, beside the packages of its networks.
TO_ANSWER = ["joblib", "numpy", "pandas", "pyarrow", "pydantic", "python-calamine", "ruamel.yaml", "safetensors"]
TO_ANSWER += ["threadpoolctl", "tqdm"]
FOR_IMAGES = ["pillow", "pillow-heif"]


def requirement(extra: str) -> str:
    """Returns what to give pip, on this machine, to install this same copy with an extra."""
    installed = distribution("steadfit")
    name = f"steadfit[{extra}]"
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"{name} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"{name} @ {origin['url']}" if origin else f"{name}=={installed.version}"


def pinned(packages: Iterable[str]) -> list[str]:
    """Returns `name==version` for each package, with no suffix such as `+cpu`, or its name if it is not installed."""
    return [*map(_pin, sorted(packages))]


def _pin(name: str) -> str:
    try:
        return f"{name}=={version(name).partition('+')[0]}"
    except PackageNotFoundError:  # `sync` may record a colleague's model without the extra that trained it
        return name
