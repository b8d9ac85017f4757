"""Opens the Optuna study that belongs to a base config and a search space."""

import hashlib
import itertools
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
import torch
from filelock import FileLock

from yoloface.config import Config
from yoloface.config.search_space import SearchSpace
from yoloface.errors import YolofaceError
from yoloface.io.files import resolve_weights_path
from yoloface.training.distributed import DistributedContext
from yoloface.training.run_setup import load_run_dataset

logger = logging.getLogger(__name__)

DEFAULT_STORAGE_FILE = "studies.db"
_SETTINGS_ATTRIBUTE = "settings"
# Optuna marks the trial of a killed process as failed after two missed heartbeats.
_HEARTBEAT_SECONDS = 60
_SQLITE_TIMEOUT_SECONDS = 60
# Processes that share a study may differ in these keys.
_MACHINE_KEYS: dict[str, Any] = {
    "weights": True,
    "data": {"dataset", "workers", "cache_gb"},
    "distill": {"teacher"},
    "train": {"device"},
}


@contextmanager
def open_study(
    config: Config, space: SearchSpace, project: Path, name: str, storage_url: str | None
) -> Iterator[optuna.Study]:
    """Yield the first of the studies `name`, `name2`, ... that is new or has the same settings.

    Optuna's own log is silenced inside the block, and database errors become `YolofaceError`.
    """
    settings = _hash_settings(config, space)
    project.mkdir(parents=True, exist_ok=True)
    url = _parse_storage_url(storage_url, project)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = None
    try:
        # Processes that create the tables of one SQLite file concurrently would fail.
        with FileLock(project / ".studies.lock"):
            storage = _create_storage(url)
            study = _find_or_create_study(storage, name, settings)
        yield study
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        cause = getattr(error.__cause__, "orig", None) or getattr(error, "orig", error)
        # str(url) masks the password.
        raise YolofaceError(f"storage {url}: {cause}") from None
    finally:
        optuna.logging.set_verbosity(verbosity)
        if storage is not None:
            storage.remove_session()
            storage.engine.dispose()


def _parse_storage_url(storage_url: str | None, project: Path) -> sqlalchemy.URL:
    if storage_url is None:
        return sqlalchemy.URL.create(
            "sqlite", database=str(project.absolute() / DEFAULT_STORAGE_FILE)
        )
    try:
        return sqlalchemy.make_url(storage_url)
    except sqlalchemy.exc.ArgumentError, ValueError:
        # The value is not repeated, because it may contain a password.
        raise YolofaceError(
            "storage must be a database URL, such as sqlite:///studies.db or "
            "postgresql://USER@HOST/DATABASE"
        ) from None


def _create_storage(url: sqlalchemy.URL) -> optuna.storages.RDBStorage:
    is_sqlite = url.get_backend_name() == "sqlite"
    options = {"connect_args": {"timeout": _SQLITE_TIMEOUT_SECONDS}} if is_sqlite else {}
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            return optuna.storages.RDBStorage(
                url.render_as_string(hide_password=False),
                options,
                heartbeat_interval=_HEARTBEAT_SECONDS,
            )
    except ImportError as error:
        raise YolofaceError(
            f"storage {url}: its database driver is not installed: {error.__cause__ or error}"
        ) from None


def _find_or_create_study(
    storage: optuna.storages.RDBStorage, name: str, settings: dict[str, Any]
) -> optuna.Study:
    for number in itertools.count(1):
        study = optuna.create_study(
            storage=storage,
            study_name=name if number == 1 else f"{name}{number}",
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=3),
            load_if_exists=True,
        )
        if _SETTINGS_ATTRIBUTE not in study.user_attrs and not study.trials:
            study.set_user_attr(_SETTINGS_ATTRIBUTE, settings)
        saved = study.user_attrs.get(_SETTINGS_ATTRIBUTE, {})
        changed = [key for key, value in settings.items() if saved.get(key) != value]
        if not changed:
            break
        logger.info(
            "Not continuing study %s, which differs in: %s", study.study_name, ", ".join(changed)
        )
    return study


def _hash_settings(config: Config, space: SearchSpace) -> dict[str, str]:
    """Return a hash of each setting on which the fitness depends, independent of file paths."""
    values = config.model_dump(mode="json", exclude=_MACHINE_KEYS) | {"search space": space}
    contents = {
        key: json.dumps(value, sort_keys=True, default=vars).encode()
        for key, value in values.items()
    }
    for key, weights in {"weights": config.weights, "teacher": config.distill.teacher}.items():
        contents[key] = resolve_weights_path(weights).read_bytes() if weights else b""
    dataset = load_run_dataset(config, DistributedContext(torch.device("cpu")))
    contents["labels"] = b"".join(
        array.tobytes()
        for table in dataset.splits.values()
        for array in (table.offsets, *vars(table.annotations).values())
    )
    return {key: hashlib.sha256(content).hexdigest()[:16] for key, content in contents.items()}
