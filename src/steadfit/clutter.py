"""What operating systems and editors leave among a user's images."""


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, here or on the system that made it."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")
