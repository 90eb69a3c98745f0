"""Where a checkpoint's file is: the user's own, or a download in the cache."""

import hashlib
import os
from pathlib import Path

from huggingface_hub import constants

from icl_tasks.errors import IclError
from icl_tasks.harness.metaicl import Checkpoint
from model_adapters.download import download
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
