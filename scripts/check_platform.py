"""`make` runs this first. It refuses a machine for which the pinned packages have no wheels, on any Python 3."""

import platform
import sys

SUPPORTED = "Linux with glibc 2.28 or newer (x86-64, ARM64), macOS 14 or newer on Apple silicon, or Windows on x86-64"


def problem():
    if not (3, 11) <= sys.version_info[:2] <= (3, 14):
        return "steadfit needs Python 3.11 to 3.14, not {}.{}. Try: make PYTHON=python3.12".format(*sys.version_info)
    system, machine = platform.system(), platform.machine()
    if system == "Linux":
        library, release = platform.libc_ver()
        works = machine in ("x86_64", "aarch64") and library == "glibc" and numbers(release) >= [2, 28]
        system = "Linux with glibc " + release if library == "glibc" else "Linux without glibc"
    elif system == "Darwin":
        release = platform.mac_ver()[0]
        works = machine == "arm64" and numbers(release) >= [14]
        system = "macOS " + release
    else:
        works = system == "Windows" and machine == "AMD64"
    return None if works else "steadfit needs " + SUPPORTED + ". This Python runs on " + system + ", " + machine + "."


def numbers(release):
    return [int(part) for part in release.split(".") if part.isdigit()]


if __name__ == "__main__":
    sys.exit(problem())
