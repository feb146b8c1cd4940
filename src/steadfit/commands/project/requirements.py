"""A project's `requirements.txt`, and the wheel of steadfit that it names.

steadfit is not on PyPI, and the path or address that it was installed from may mean nothing on another machine.
So each project carries a wheel of the installed copy, however that was installed.
"""

import csv
import hashlib
import io
import re
import sys
from base64 import urlsafe_b64encode
from functools import cache
from importlib.metadata import distribution, requires, version
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from steadfit.commands.project.template import COPIED, TEMPLATE
from steadfit.errors import EXTRAS
from steadfit.installation import pinned
from steadfit.paths import PACKAGE

REQUIREMENTS = "requirements.txt"
HELP = "# Every stage depends on this file. To install it, run in this folder: pip install -r requirements.txt"
PIN_MARK = "  # pinned by steadfit"

# The lines that steadfit writes, or that an earlier release wrote. All others are the user's.
VERSION_LINE = re.compile(r"(?m)^# steadfit \d\S*( \(source \w+\), with Python \S+)?$")
HELP_OR_PIN = re.compile(rf"(?m)^(# Every stage depends on this file\..*|.*{PIN_MARK})(\n|\Z)")
STEADFIT_LINE = re.compile(
    r"(?im)^(?:\./(?P<wheel>vendor/steadfit-[\w.+]+-py3-none-any\.whl)|steadfit(?![\w.-]))"
    r"(?:\[(?P<extras>.*?)\])?.*?(?P<marker_and_comment>(?: +#| *;).*)?$"
)


class Wheel(NamedTuple):
    path: str  # in a project
    content: bytes
    source_hash: str  # of the files inside, which does not depend on how they were compressed


def with_this_installation(text: str = "steadfit\n") -> str:
    """Returns the requirements with steadfit's line replaced by the wheel, and its dependencies pinned as installed.

    That line keeps its extras, marker and comment. A package that has a line of the user's gets no pin.
    """
    wheel, python = installed_wheel(), "{}.{}".format(*sys.version_info)
    version_line = f"# steadfit {version('steadfit')} (source {wheel.source_hash}), with Python {python}"
    if not STEADFIT_LINE.search(text):  # the user installs it in another way, such as `-e ../steadfit`
        return VERSION_LINE.sub(version_line, text)

    installed_extras = [extra for extra in EXTRAS if _pins(extra).keys() == _dependencies(extra)]
    pins = {name: pin for extra in (None, *installed_extras) for name, pin in _pins(extra).items()}
    user_lines = [line for line in HELP_OR_PIN.sub("", text).splitlines() if not VERSION_LINE.match(line)]
    named_by_user = {*map(_package_name, user_lines)}
    pin_lines = [pins[name] + PIN_MARK for name in sorted(pins.keys() - named_by_user)]

    lines = []
    for line in user_lines:
        if found := STEADFIT_LINE.match(line):
            extras = sorted({*installed_extras, *re.findall(r"[\w-]+", found["extras"] or "")})
            requirement = f"./{wheel.path}[{','.join(extras)}]" if extras else f"./{wheel.path}"
            lines += [version_line, HELP, requirement + (found["marker_and_comment"] or ""), *pin_lines]
        else:
            lines.append(line)
    return "".join(f"{line}\n" for line in lines)


def wheel_named_in(text: str) -> str | None:
    """Returns the path of the project's wheel of steadfit, if the requirements name one."""
    found = STEADFIT_LINE.search(text)
    return found["wheel"] if found else None


def _package_name(line: str) -> str:
    """Returns the name that a requirement starts with, spelt so that `ruamel.yaml` equals `Ruamel_YAML`."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", line.strip())[0]).lower()


@cache
def _dependencies(extra: str | None) -> set[str]:
    """Returns the packages that steadfit itself asks for, always or in one extra.

    What those need in turn is left to pip, because it differs between platforms, as torch's CUDA libraries do.
    """
    names = set()
    for line in requires("steadfit") or []:
        found = re.search(r"extra == ['\"](.+?)['\"]", line)
        if (found[1] if found else None) == extra:
            names.add(_package_name(line))
    return names


@cache
def _pins(extra: str | None) -> dict[str, str]:
    """Returns a line such as `numpy==2.4.0` for each of those packages that is installed, by its name."""
    return {_package_name(line): line for line in pinned(_dependencies(extra)) if "==" in line}


@cache
def installed_wheel() -> Wheel:
    """Packs the running steadfit. That needs no build tool, and works without the checkout that it came from."""
    name = f"steadfit-{version('steadfit')}"
    files = _package_files()
    source_hash = hashlib.sha256(_record(files)).hexdigest()[:12]
    for file in ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE"):
        if text := distribution("steadfit").read_text(file):
            files[f"{name}.dist-info/{file}"] = text.encode()
    record = f"{name}.dist-info/RECORD"
    files[record] = _record(files) + f"{record},,\n".encode()

    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for path, data in files.items():
            member = ZipInfo(path)  # its date is fixed, so the same files give the same wheel
            member.create_system, member.external_attr = 3, 0o100644 << 16  # a plain Unix file, even from Windows
            archive.writestr(member, data, ZIP_DEFLATED)
    return Wheel(f"vendor/{name}-py3-none-any.whl", content.getvalue(), source_hash)


def _package_files() -> dict[str, bytes]:
    """Returns the source, and the files that `init` copies, by their paths in a wheel."""
    paths = {}
    for path in PACKAGE.rglob("*"):
        parts = path.relative_to(PACKAGE).parts
        is_litter = any(part.startswith((".", "__pycache__")) for part in parts)
        if path.is_file() and parts[0] != "template" and not is_litter:
            paths["/".join(("steadfit", *parts))] = path
    for pattern in (*COPIED, "params.yaml", "examples/*.yaml", "examples/*.yml"):
        for path in TEMPLATE.glob(pattern):
            paths[f"steadfit/template/{path.relative_to(TEMPLATE).as_posix()}"] = path
    return {name: paths[name].read_bytes() for name in sorted(paths)}


def _record(files: dict[str, bytes]) -> bytes:
    """Returns each file's path, hash and size, as a wheel's RECORD lists them."""
    text = io.StringIO()
    for path, data in files.items():
        digest = urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        csv.writer(text, lineterminator="\n").writerow([path, f"sha256={digest}", len(data)])
    return text.getvalue().encode()
