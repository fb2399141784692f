"""Models and data sets on the Hugging Face Hub, each at one revision."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from endonym.pipeline.errors import UserError

SCHEME = "hf://"
_ADDRESS = re.compile(r"hf://(datasets/)?([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.*))?")
_NOT_DATA = re.compile(r"(.*/)?(\..*|README.*|LICEN[CS]E.*|dataset_infos?\.json|.*\.(py|ya?ml))")


@dataclass(frozen=True)
class HubFile:
    """A file that is streamed as it is read, and never stored."""

    repository: str
    is_dataset: bool
    revision: str
    name: str
    size: int
    blob: str
    """The hash of its content."""
    license: str | None

    def __str__(self) -> str:
        kind = "datasets/" if self.is_dataset else ""
        return f"{SCHEME}{kind}{self.repository}@{self.revision}/{self.name}"

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def open(self, mode: str) -> Any:
        """Like `Path.open`, by range requests."""
        from huggingface_hub import HfFileSystem

        return HfFileSystem().open(str(self), mode, block_size=2**24)

    def download(self) -> Path:
        """A cached copy, for a library that needs a real file."""
        from huggingface_hub import hf_hub_download

        kind = "dataset" if self.is_dataset else "model"
        with asking(f"The Hugging Face Hub did not give {self}"):
            path = hf_hub_download(
                self.repository, self.name, repo_type=kind, revision=self.revision
            )
        return Path(path)


def hub_files(address: str) -> tuple[str, list[HubFile]]:
    """`hf://datasets/OWNER/NAME[@REVISION][/PATH]` with its revision pinned, and its data files."""
    from huggingface_hub import HfApi, HfFileSystem

    if not (parts := _ADDRESS.fullmatch(address.rstrip("/"))):
        raise UserError(f"{address}: write it as hf://datasets/OWNER/NAME[@REVISION][/PATH].")
    prefix, repository, revision, pattern = parts.groups("")
    with asking(f"The Hugging Face Hub did not list {address}"):
        api = HfApi()
        is_dataset = bool(prefix) or not api.repo_exists(repository)
        kind = "dataset" if is_dataset else "model"
        info: Any = api.repo_info(repository, revision=revision or None, repo_type=kind)
        root = f"{'datasets/' if is_dataset else ''}{repository}@{info.sha}"
        folder = re.sub(r"/?[^/]*[*?\[].*", "", pattern)
        hub: Any = HfFileSystem()
        found = hub.find(f"{root}/{folder}".rstrip("/"), detail=True)
    terms = info.card_data and info.card_data.get("license")
    terms = " AND ".join(terms) if isinstance(terms, list) else terms or None
    files = [
        HubFile(repository, is_dataset, info.sha, name, facts["size"], facts["blob_id"], terms)
        for path, facts in sorted(found.items())
        if not _NOT_DATA.fullmatch(name := path.removeprefix(f"{root}/"))
        and (not pattern or any(fnmatchcase(name, pattern + below) for below in ("", "/*")))
    ]
    if not files:
        raise UserError(f"{address} matches no data files.")
    return f"{SCHEME}{root}/{pattern}".rstrip("/"), files


def hub_splits(repository: str) -> dict[str, dict[str, list[str]]]:
    """The `hf://` addresses of each split of each configuration, as a data set's card has them."""
    from huggingface_hub import HfApi

    with asking(f"The Hugging Face Hub did not describe the data set {repository}"):
        info = HfApi().dataset_info(repository)
    root = f"{SCHEME}datasets/{repository}@{info.sha}"
    found: dict[str, dict[str, list[str]]] = {}
    for config in (info.card_data and info.card_data.get("configs")) or []:
        splits = found[str(config["config_name"])] = {}
        for entry in _listed(config.get("data_files", [])):
            split, paths = (
                ("train", entry) if isinstance(entry, str) else (entry["split"], entry["path"])
            )
            splits.setdefault(split, []).extend(f"{root}/{path}" for path in _listed(paths))
    return found


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_hub_name(given: str) -> bool:
    """Whether `given` is `owner/model`, and not a path in a folder that exists here."""
    name = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+", given)
    return name is not None and not Path(name[1]).exists()


def hub_file(repository: str, name: str, revision: str | None = None) -> Path:
    """The cached copy of one file of a model, fetched if need be."""
    from huggingface_hub import hf_hub_download

    with asking(f"{repository} is not a folder here, and the Hub did not give its {name}"):
        return Path(hf_hub_download(repository, name, revision=revision))


def hub_weights(repository: str, revision: str) -> Path:
    """The cached folder of a model's weights, settings and tokenizer."""
    from huggingface_hub import snapshot_download

    wanted = ["*.safetensors", "*.json", "*.jinja", "tokenizer.model", "merges.txt", "README.md"]
    with asking(f"The Hub did not give the files of {repository}"):
        found = snapshot_download(
            repository, revision=revision, allow_patterns=wanted, ignore_patterns="*/*"
        )
    return Path(found)


def weights_to_fetch(repository: str) -> int:
    """Their bytes, or none if they are in the cache."""
    from huggingface_hub import HfApi

    if any(hub_config(repository).parent.glob("*.safetensors")):
        return 0
    with asking(f"The Hub did not list the files of {repository}"):
        files = HfApi().model_info(repository, files_metadata=True).siblings or []
    return sum(f.size or 0 for f in files if re.fullmatch(r"[^/]*\.safetensors", f.rfilename))


def hub_config(repository: str) -> Path:
    """A model's current `config.json`. The folder that holds it is named after the revision."""
    return hub_file(repository, "config.json")


@contextmanager
def asking(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub's client raises many kinds, its HTTP library's too
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"{failure}: {cause}. Check the name and the network; "
            "a gated one needs `hf auth login`."
        ) from None
