"""Finds a sentence encoder, embeds a pool with it once, and scores the pool against a query."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from icl_tasks.errors import IclError, brief
from icl_tasks.files import sha256_of, staged
from icl_tasks.progress import progress

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

_TEXTS_AT_ONCE = 512
_CONFIGS = ("config.json", "modules.json")
_FIX = f"Give the folder or the whole Hub id of a sentence encoder, such as {DEFAULT_ENCODER}."


@dataclass(frozen=True)
class Encoder:
    """A sentence-transformers model, in one version."""

    name: str
    """A Hub id, or the path of a folder."""
    identity: str
    """The Hub's commit, or a hash of the folder's files."""

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Gives a vector of unit length for each text."""
        model = _load(self)
        vectors = model.encode(list(texts), normalize_embeddings=True, show_progress_bar=False)
        if not np.isfinite(vectors).all():
            raise IclError(f"icl_encoder={self.name} gives NaN or infinity. Choose another one.")
        return np.asarray(vectors, np.float32)


def find_encoder(name: str) -> Encoder:
    """Identifies the encoder that `icl_encoder` names, without loading it."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        return Encoder(name, _commit(name))
    if not any((folder / file).is_file() for file in _CONFIGS):
        raise IclError(f"icl_encoder={name} holds no {' or '.join(_CONFIGS)}. {_FIX}")
    files = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    visible = sorted(f.as_posix() for f in files if not any(p.startswith(".") for p in f.parts))
    stamps = tuple((file, (folder / file).stat().st_ctime_ns) for file in visible)
    return Encoder(str(folder.resolve()), _hash_of_files(folder.resolve(), stamps))


class EmbeddingIndex:
    """The embeddings of many texts. They are kept on disk, for every later run."""

    def __init__(self, texts: Sequence[str], encoder: Encoder, name: str) -> None:
        from huggingface_hub.constants import HF_ASSETS_CACHE

        distinct = sorted(set(texts), key=lambda text: (len(text), text))  # little is padded
        places = {text: place for place, text in enumerate(distinct)}
        folder = Path(HF_ASSETS_CACHE, "icl-tasks", "embeddings")
        path = folder / f"{_digest(encoder.identity, distinct)}.npy"
        if not path.exists():
            with staged(path) as part, part.open("wb") as file:
                np.save(file, _embed_all(distinct, encoder, f"Embedding the pool of {name}"))
        try:
            self._vectors = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise IclError(f"Cannot read {path} ({brief(error)}). Delete it.") from None
        self._encoder, self._places = encoder, np.array([places[text] for text in texts])

    def cosines(self, query: str) -> NDArray[np.float64]:
        """Gives each text's cosine with the query."""
        (vector,) = self._encoder.embed([query])  # alone, so that no other query affects it
        return np.asarray((self._vectors @ vector)[self._places], np.float64)


def _embed_all(texts: Sequence[str], encoder: Encoder, title: str) -> NDArray[np.float32]:
    _load(encoder)  # before the bar starts its clock
    parts = []
    with progress(title, total=len(texts)) as bar:
        for end in range(len(texts), 0, -_TEXTS_AT_ONCE):  # longest first: time left only falls
            parts.append(encoder.embed(texts[max(end - _TEXTS_AT_ONCE, 0) : end]))
            bar.update(len(parts[-1]))
    return np.concatenate(parts[::-1])


@lru_cache(maxsize=1)
def _load(encoder: Encoder) -> "SentenceTransformer":
    """Loads the encoder in float32, on a GPU if there is one."""
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise IclError(
            f"icl_select=embedding needs sentence-transformers ({brief(error)}). Install the extra "
            "`embedding` of icl-tasks, or run: pip install sentence-transformers"
        ) from None
    revision = None if Path(encoder.name).is_dir() else encoder.identity
    try:
        model = SentenceTransformer(encoder.name, revision=revision).float()
        model.encode(["a", "trial run"], show_progress_bar=False)  # GPT-2 loads, but cannot pad
    except Exception as error:  # a folder or a repository may hold anything
        raise IclError(f"Cannot use icl_encoder={encoder.name} ({brief(error)}). {_FIX}") from None
    return model


@cache
def _commit(repository: str) -> str:
    """Finds the Hub's commit by fetching one small file: offline, from the cache."""
    from huggingface_hub import hf_hub_download

    for file in _CONFIGS:
        try:
            return Path(str(hf_hub_download(repository, file))).parent.name
        except Exception as error:  # a bad name, no such repository or file, no connection
            cause = brief(error)
    raise IclError(f"Cannot find icl_encoder={repository} ({cause}). {_FIX}")


@cache
def _hash_of_files(folder: Path, stamps: tuple[tuple[str, int], ...]) -> str:
    return _digest([(file, sha256_of(folder / file)) for file, _ in stamps])


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()
