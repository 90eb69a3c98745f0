"""Downloads one large file into a cache, where it appears only once it has passed a check."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from huggingface_hub import is_offline_mode
from huggingface_hub.file_download import http_get
from tqdm import tqdm

from icl_tasks.errors import IclError, brief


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
