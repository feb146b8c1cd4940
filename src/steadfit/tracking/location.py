"""Finds and checks MLflow's store, creates the project's own SQLite one, and mends it when the project moves."""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, unquote, urlparse
from urllib.request import url2pathname

from filelock import FileLock

from steadfit.paths import behind_link, replacing

LOCK_SECONDS = 4  # another training holds the lock for a few milliseconds at a time
PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def project_root() -> Path:
    """Returns the real project's folder, even in a queued DVC experiment, which runs in a temporary copy."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(project_root() / "mlflow.db")


def _sqlite_uri(path: Path) -> str:
    return "sqlite:///" + re.sub("[%?#]", lambda found: quote(found[0]), path.as_posix())


def database_file(uri: str) -> Path | None:
    """The file of an SQLite store. Any other store has none."""
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])) if uri.startswith("sqlite:///") else None


def artifact_location(experiment: str) -> str:
    return (project_root() / "mlruns" / experiment).as_uri()


def local_folder(uri: str) -> Path | None:
    """The folder of some artifacts, unless they are on a server."""
    return Path(url2pathname(urlparse(uri).path)) if uri.startswith("file:///") else None


def create_database(path: Path) -> None:
    """Creates it under a lock and a temporary name, since MLflow leaves a broken file if its set-up is cut short."""
    if path.exists():
        return
    from mlflow import MlflowClient

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"), TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        if not path.exists():
            MlflowClient(_sqlite_uri(Path(scratch, "new.db")))
            with replacing(behind_link(path)) as partial:  # a copy, since the client keeps its file open
                shutil.copyfile(Path(scratch, "new.db"), partial)


def check_database(path: Path) -> None:
    """Raises sqlite3's error if the file is locked or damaged. MLflow would find out late, after a long wait."""
    with closing(sqlite3.connect(path, timeout=LOCK_SECONDS)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        connection.rollback()
        if connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            raise sqlite3.DatabaseError("database disk image is malformed")


def check_server(uri: str) -> None:
    """Raises OSError if the server is silent, on which MLflow itself would wait for minutes."""
    import requests

    try:
        requests.get(f"{uri.rstrip('/')}/health", timeout=5)
    except requests.exceptions.SSLError:
        return  # MLflow has its own settings for certificates
    except requests.RequestException:
        raise OSError("the server does not answer") from None


def follow_move(database: Path) -> None:
    """Updates the absolute paths to artifacts after the project's folder has moved. MLflow has no call for that."""
    if database.resolve().parent != project_root():  # other projects may share it
        return
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        for (old,) in connection.execute("SELECT artifact_location FROM experiments").fetchall():
            found = re.fullmatch("file:.*/mlruns/([a-z][a-z0-9_-]*)", old)  # a renamed experiment keeps its folder
            new = artifact_location(found[1]) if found else old
            if new != old:
                for table, column in PATH_COLUMNS:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE instr({column} || '/', :old || '/') = 1",
                        {"old": old, "new": new},
                    )
