"""Where a checkpoint's file is: the user's own, or a download in the cache."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants, is_offline_mode
from huggingface_hub.file_download import http_get
from tqdm import tqdm

from icl_tasks.errors import IclError, brief
from icl_tasks.harness.metaicl import Checkpoint
from model_adapters.metaicl.weights import read_state_dict

PUBLISHED_URL = "https://dl.fbaipublicfiles.com/MetaICL"
URL_VARIABLE = "ICL_METAICL_URL"


def locate(checkpoint: Checkpoint) -> Path:
    """The checkpoint's file. A published one is downloaded unless it is cached."""
    if not checkpoint.is_published:
        return Path(checkpoint.name).expanduser()
    base = (os.environ.get(URL_VARIABLE) or PUBLISHED_URL).rstrip("/")
    if not base.lower().startswith(("http://", "https://")):
        raise IclError(f"{URL_VARIABLE} must begin with http:// or https://, not {base!r}.")
    file = f"{checkpoint.method}/{checkpoint.setting}/model.pt"
    # Each source has its own folder, so a mirror's file never passes for the published one.
    source = hashlib.sha256(base.encode()).hexdigest()[:12]
    target = Path(constants.HF_ASSETS_CACHE, "icl-tasks", "metaicl", source, file)
    try:
        return download(f"{base}/{file}", target, check=read_state_dict)
    except IclError as error:
        raise IclError(
            f"{error} You can also get the file another way and set checkpoint=FOLDER/{file}, "
            f"or name a mirror in {URL_VARIABLE}."
        ) from None


def download(url: str, target: Path, check: Callable[[Path], object]) -> Path:
    """Fetches `url` unless `target` exists. `check` raises IclError for a file to discard."""
    if target.exists():
        return target
    if is_offline_mode():
        raise IclError(f"{url} is not cached, and HF_HUB_OFFLINE is set. Unset it to download.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.exists():  # the process that held the lock may have finished it
                _fetch(url, target, check)
    except IclError:
        raise
    except Exception as error:  # each layer of the library has errors of its own
        if isinstance(error, OSError) and error.errno:
            raise IclError(
                f"{target} cannot be written ({brief(error)}). Make room, or set HF_ASSETS_CACHE "
                "to another folder."
            ) from None
        raise IclError(f"{url} could not be downloaded ({brief(error)}). Try again.") from None
    return target


def _fetch(url: str, target: Path, check: Callable[[Path], object]) -> None:
    part = Path(f"{target}.part")
    try:
        with part.open("wb") as file:
            # It resumes at a range, which counts the bytes as they are sent.
            http_get(url, file, headers={"Accept-Encoding": "identity"}, tqdm_class=tqdm)
        check(part)
        part.replace(target)
    except IclError as error:
        reason = str(error).replace(str(part), "the download").partition(". ")[0]
        raise IclError(f"Nothing from {url} was cached: {reason.rstrip('.')}. Try again.") from None
    finally:
        part.unlink(missing_ok=True)
