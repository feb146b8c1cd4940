"""What this machine offers."""

from joblib import cpu_count


def cores() -> int:
    """The cores that this process may use, within its affinity and its container's CPU limit."""
    return cpu_count(only_physical_cores=True)
