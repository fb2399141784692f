"""Find and download models and data sets on the Hugging Face Hub, each at a pinned revision."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from endonym.pipeline.errors import UserError, first_line

HUB_SCHEME = "hf://"
_TIMEOUT_SECONDS = 30
_ADDRESS = re.compile(r"hf://(datasets/)?([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.*))?")
_NOT_DATA = re.compile(r"(.*/)?(\..*|README.*|LICEN[CS]E.*|dataset_infos?\.json|.*\.(py|ya?ml))")


@dataclass(frozen=True)
class HubFile:
    """A file on the Hub. It is streamed as it is read, and needs no space on disk."""

    repository: str
    is_dataset: bool
    revision: str
    name: str
    size: int
    blob: str
    """The Hub's hash of the file's content."""
    license: str | None

    def __str__(self) -> str:
        prefix = "datasets/" if self.is_dataset else ""
        return f"{HUB_SCHEME}{prefix}{self.repository}@{self.revision}/{self.name}"

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def open(self, mode: str, block_size: int = 2**24) -> Any:
        """Open the file like `Path.open`. Reads become range requests, `block_size` bytes ahead."""
        from huggingface_hub import HfFileSystem

        return HfFileSystem().open(str(self), mode, block_size=block_size, size=self.size)

    def download(self) -> Path:
        """Return a copy in the Hub's cache, for a library that needs a local file."""
        from huggingface_hub import hf_hub_download

        repo_type = "dataset" if self.is_dataset else "model"
        with hub_errors(f"Could not download {self} from the Hugging Face Hub"):
            path = hf_hub_download(
                self.repository, self.name, repo_type=repo_type, revision=self.revision
            )
        return Path(path)


def hub_files(address: str) -> tuple[str, list[HubFile]]:
    """List the data files at `hf://datasets/OWNER/NAME[@REVISION][/PATH]`. PATH may be a glob.

    Returns the address with its revision pinned to a commit, and the files.
    """
    from huggingface_hub import HfApi, HfFileSystem

    if not (match := _ADDRESS.fullmatch(address.rstrip("/"))):
        raise UserError(
            f"{address} is not a valid address: write it as "
            "hf://datasets/OWNER/NAME[@REVISION][/PATH]."
        )
    prefix, repository, revision, pattern = match.groups("")
    with hub_errors(f"The Hugging Face Hub did not list {address}"):
        api = HfApi()
        is_dataset = bool(prefix) or not api.repo_exists(repository)
        repo_type = "dataset" if is_dataset else "model"
        info: Any = api.repo_info(repository, revision=revision or None, repo_type=repo_type)
        root = f"{'datasets/' if is_dataset else ''}{repository}@{info.sha}"
        folder_above_glob = re.sub(r"/?[^/]*[*?\[].*", "", pattern)
        file_system: Any = HfFileSystem()
        listing = file_system.find(f"{root}/{folder_above_glob}".rstrip("/"), detail=True)
    license, files = _card_license(info), []
    for path, details in sorted(listing.items()):
        name = path.removeprefix(f"{root}/")
        if is_data_file(name, pattern):
            size, blob = details["size"], details["blob_id"]
            files.append(HubFile(repository, is_dataset, info.sha, name, size, blob, license))
    if not files:
        raise UserError(f"{address} matches no data files. Check the path after the name.")
    return f"{HUB_SCHEME}{root}/{pattern}".rstrip("/"), files


def is_data_file(name: str, pattern: str) -> bool:
    """Return whether a file holds data, and matches a glob or is in a folder that does."""
    is_selected = not pattern or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")
    return is_selected and not _NOT_DATA.fullmatch(name)


def _card_license(info: Any) -> str | None:
    license = info.card_data and info.card_data.get("license")
    return " AND ".join(license) if isinstance(license, list) else license or None


@dataclass(frozen=True)
class HubRevision:
    """One commit of a data set. Its methods raise the client's errors: see `hub_failure`."""

    repository: str
    commit: str
    license: str | None
    _listings: dict[str, dict[str, Any]] = field(default_factory=dict, compare=False)

    def entries(self, folder: str) -> dict[str, Any]:
        """Return the files and folders directly in a folder, by their paths."""
        if folder not in self._listings:
            self._listings[folder] = self._list(folder, recursive=False)
        return self._listings[folder]

    def files(self, path: str) -> list[HubFile]:
        """Return the file at `path`, or the files at any depth in that folder."""
        entry = self.entries(path.rpartition("/")[0]).get(path)
        found = {path: entry} if hasattr(entry, "blob_id") else self._list(path, recursive=True)
        return [
            HubFile(self.repository, True, self.commit, name, file.size, file.blob_id, self.license)
            for name, file in found.items()
            if file and hasattr(file, "blob_id")
        ]

    def _list(self, folder: str, recursive: bool) -> dict[str, Any]:
        from huggingface_hub import HfApi
        from huggingface_hub.errors import EntryNotFoundError

        tree = HfApi().list_repo_tree(
            self.repository, folder, recursive=recursive, revision=self.commit, repo_type="dataset"
        )
        try:
            return {entry.path: entry for entry in sorted(tree, key=lambda entry: entry.path)}
        except EntryNotFoundError:
            return {}


def hub_revision(repository: str, revision: str | None = None) -> HubRevision:
    """Pin a data set's branch, tag or commit to a commit. The default is its latest."""
    from huggingface_hub import HfApi

    info: Any = HfApi().dataset_info(repository, revision=revision, timeout=_TIMEOUT_SECONDS)
    return HubRevision(repository, info.sha, _card_license(info))


class HubFailure(Enum):
    """Why a request to the Hub failed."""

    UNREACHABLE = auto()  # the network or the server failed, so trying again may work
    FORBIDDEN = auto()
    MISSING = auto()


def hub_failure(error: BaseException | None) -> HubFailure | None:
    """Classify an error by the request that caused it. Return None if no request did."""
    from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError

    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        if status == 404 or type(error) is RepositoryNotFoundError:  # whose status may be 401
            return HubFailure.MISSING
        return HubFailure.FORBIDDEN if status in (401, 403) else HubFailure.UNREACHABLE
    is_from_http_library = type(error).__module__.startswith("http")
    if is_from_http_library or isinstance(error, ConnectionError | TimeoutError):
        return HubFailure.UNREACHABLE
    return hub_failure(error.__cause__) if error else None


def hub_splits(repository: str) -> dict[str, dict[str, list[str]]]:
    """Return the `hf://` addresses that a data set's card lists, by configuration and split."""
    from huggingface_hub import HfApi

    with hub_errors(f"The Hugging Face Hub did not describe the data set {repository}"):
        info = HfApi().dataset_info(repository)
    root = f"{HUB_SCHEME}datasets/{repository}@{info.sha}"
    configs: dict[str, dict[str, list[str]]] = {}
    for config in (info.card_data and info.card_data.get("configs")) or []:
        splits = configs[str(config["config_name"])] = {}
        for entry in _as_list(config.get("data_files", [])):
            split, paths = (
                ("train", entry) if isinstance(entry, str) else (entry["split"], entry["path"])
            )
            splits.setdefault(split, []).extend(f"{root}/{path}" for path in _as_list(paths))
    return configs


def require_access(repository: str) -> None:
    """Raise a UserError unless a data set's files can be read. Anybody can list a gated one's."""
    from huggingface_hub import HfApi

    with hub_errors(f"The Hugging Face Hub does not let you read the data set {repository}"):
        HfApi().auth_check(repository, repo_type="dataset")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_hub_name(name: str) -> bool:
    """Return whether `name` has the form `owner/model`, with no local folder called `owner`."""
    match = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+", name)
    return match is not None and not Path(match[1]).exists()


def hub_file(repository: str, name: str, revision: str | None = None) -> Path:
    """Return the cached copy of one file of a model, downloading it if necessary."""
    from huggingface_hub import hf_hub_download

    with hub_errors(f"{repository} is not a folder here, and the Hub did not give its {name}"):
        return Path(hf_hub_download(repository, name, revision=revision))


def hub_weights(repository: str, revision: str) -> Path:
    """Download a model's weights, configuration and tokenizer, and return their cached folder."""
    from huggingface_hub import snapshot_download

    patterns = ["*.safetensors", "*.json", "*.jinja", "tokenizer.model", "merges.txt", "README.md"]
    with hub_errors(f"Could not download the files of {repository} from the Hugging Face Hub"):
        snapshot = snapshot_download(
            repository, revision=revision, allow_patterns=patterns, ignore_patterns="*/*"
        )
    return Path(snapshot)


def weight_bytes_to_download(repository: str) -> int:
    """Return the size of a model's weights in bytes, or 0 if they are already in the cache."""
    from huggingface_hub import HfApi

    if any(hub_config(repository).parent.glob("*.safetensors")):
        return 0
    with hub_errors(f"The Hugging Face Hub did not list the files of {repository}"):
        files = HfApi().model_info(repository, files_metadata=True).siblings or []
    return sum(
        file.size or 0 for file in files if re.fullmatch(r"[^/]*\.safetensors", file.rfilename)
    )


def hub_config(repository: str) -> Path:
    """Return a model's current `config.json`. Its parent folder is named after the revision."""
    return hub_file(repository, "config.json")


@contextmanager
def hub_errors(message: str) -> Iterator[None]:
    """Turn any failure of a Hub request into a UserError that starts with `message`."""
    try:
        yield
    except Exception as error:  # The Hub's client and its HTTP library raise many types.
        raise UserError(f"{message}. {_explain(error)}") from None


def _explain(error: Exception) -> str:
    """Say why a request failed, and what to do. The client's own messages are for programmers."""
    from huggingface_hub import constants

    failure = hub_failure(error)
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set, so the network was not used."
    if failure is HubFailure.MISSING:
        return "It was not found. Check the name. A private repository needs `hf auth login`."
    if failure is HubFailure.FORBIDDEN:
        return (
            "Access was refused. Either your network blocks the Hub, or the repository is gated: "
            "accept its terms on the Hub, and run `hf auth login`."
        )
    cause = first_line(error).rstrip(".") or type(error).__name__
    return f"The request failed ({cause}). Check the name and the network."
