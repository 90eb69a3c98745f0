"""Reads a dataset from the Hugging Face Hub, or from an offline copy of its repository."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from icl_tasks.data.spec import HubSource, Source
from icl_tasks.data.table import Table, check_bytes, check_size, from_arrow
from icl_tasks.errors import IclError, brief

_TRY_SAMPLE = "The bundled `sample` dataset needs no download: try icl_random_labels_sample."


class UnreachableError(IclError):
    """No online source gave the data."""

    def __init__(self, source: Source, failures: Sequence[str]) -> None:
        self.failures, copy = failures, getattr(source, "offline", None) or str(source)
        super().__init__(
            f"Could not download {copy.rstrip('/')} ({'; '.join(self.failures)}). Check the name "
            f"and the connection, or set ICL_DATA_DIR to a folder that holds a copy as {copy}. "
            f"{_TRY_SAMPLE}"
        )


def read_split(source: HubSource, split: str, data_dir: Path | None) -> Table:
    """Reads one split from its copy in `data_dir`, or from the Hub if there is no `data_dir`."""
    import datasets
    import pyarrow

    with explained(source, data_dir):
        if data_dir is None:
            pattern = source.data_files and source.data_files.replace("{split}", split)
            rows = datasets.load_dataset(
                _fetched(source, pattern) if pattern else source.hub,
                source.config,
                split=split,
                revision=source.revision,
                data_files=pattern and {split: pattern},
            )
            name = f"{source.hub}, split {split}"
            check_size(name, len(rows))
            return from_arrow(name, rows.with_format("arrow")[:], rows.features)
        # Streaming bypasses the library's disk cache, which outlives a replaced file.
        folder = offline_copy(source.offline, data_dir)
        stream = datasets.load_dataset(str(folder), source.config, split=split, streaming=True)
        name, parts = f"{folder}, split {split}", []
        for part in stream.with_format("arrow").iter(batch_size=10_000):
            parts.append(part)
            check_size(name, sum(map(len, parts)))
        return from_arrow(name, pyarrow.concat_tables(parts), stream.features or {})


def split_names(source: HubSource, data_dir: Path | None) -> list[str]:
    """Lists the splits of a user's dataset, and refuses one that is too large."""
    import datasets

    with explained(source, data_dir):
        path = source.hub if data_dir is None else str(offline_copy(source.offline, data_dir))
        builder = datasets.load_dataset_builder(path, source.config)
        for name, split in (builder.info.splits or {}).items():
            check_size(f"{source.hub}, split {name},", split.num_examples or 0)
            check_bytes(f"{source.hub}, split {name},", split.num_bytes or 0)
        return [str(name) for name in builder.config.data_files or builder.info.splits or ()]


def _fetched(source: HubSource, pattern: str) -> str:
    """Downloads a repository's card and matching files, and returns the folder that has them.

    Offline, `datasets` does not find what it cached for `data_files`, but this finds its folder.
    """
    from huggingface_hub import snapshot_download

    if "/" not in source.hub or "://" in pattern or Path(source.hub).is_dir():
        return source.hub  # a format's name, a URL or a folder: the files are in no repository
    wanted = ["README.md", pattern.removeprefix("./").replace("**/", "*")]  # its * spans folders
    return snapshot_download(
        source.hub, repo_type="dataset", revision=source.revision, allow_patterns=wanted
    )


def offline_copy(name: str, data_dir: Path) -> Path:
    """The path of a repository's or a file's copy, which must exist."""
    path = data_dir.resolve() / name
    if not path.exists():
        raise IclError(
            f"There is no copy of {name.rstrip('/')} at {path}. Point ICL_DATA_DIR (or "
            f"icl_data_dir) at a folder that holds {name}, or unset it to download the data. "
            f"{_TRY_SAMPLE}"
        )
    return path


def is_decoding_error(error: Exception) -> bool:
    """Whether `datasets` failed on bytes that are not UTF-8, in Python or in Arrow."""
    return bool(re.search("'utf-8' codec|UTF-?8", str(error.__cause__ or error)))


@contextmanager
def explained(source: Source, data_dir: Path | None) -> Iterator[None]:
    """Turns a failure to read a source into an error that names the ways out."""
    try:
        yield
    except IclError:
        raise
    except Exception as error:  # each layer of the library has errors of its own
        if isinstance(source, HubSource) and "Config name is missing" in str(error):
            raise IclError(
                f"{source.hub} has several configs. Name one, as {source.hub}:CONFIG in icl_data "
                f"or under config in a YAML file. {str(error).splitlines()[1]}"
            ) from None
        if is_decoding_error(error):
            raise IclError(
                f"A file of {source} is not UTF-8 text. Download it, give its path in place of "
                "the dataset's name, and name its encoding with icl_encoding."
            ) from None
        if data_dir is None:
            raise UnreachableError(source, [f"{source}: {brief(error)}"]) from None
        raise IclError(
            f"Could not read {source} from {data_dir} ({brief(error)}). Replace that copy, or "
            f"unset ICL_DATA_DIR (and icl_data_dir) to download the data. {_TRY_SAMPLE}"
        ) from None
