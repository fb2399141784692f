"""The `publish` command: upload a model or a data set to the Hugging Face Hub.

It is deliberately not a step, so running a recipe never uploads anything.
"""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from endonym.pipeline.errors import UserError
from endonym.pipeline.hub import hub_errors
from endonym.pipeline.lineage import lineage
from endonym.pipeline.markdown import map_text
from endonym.pipeline.paths import user_path
from endonym.pipeline.progress import print_status
from endonym.pipeline.sharing import PrivacyBoundary
from endonym.pipeline.sources import Source, find_source
from endonym.pipeline.step import step_class
from endonym.release.publish.hub_licenses import OTHER_LICENSE, license_fields, require_hub_id

PathLike = str | os.PathLike[str]

_UNMASKED_FIELDS = {"configs", "language", "tags"}  # We generate these, and they hold no free text.


class Upload(NamedTuple):
    """What `publish` sends."""

    card: str
    files: dict[str, Path]
    """The local files, by their names on the Hub."""
    is_model: bool


def publish(
    artifact: PathLike,
    repository: str,
    *,
    scores: Sequence[PathLike] = (),
    license: str | None = None,
    public: bool = False,
) -> str:
    """Upload a model or a data set with its card, and return the repository's URL.

    The repository is private unless `public`. `scores` are results of `eval` and `compare` to put
    on the card. Private information is masked in copies, so the artifact itself does not change.
    """
    from endonym.release.publish.uploads import masked_files

    upload = prepare_upload(artifact, repository, scores, license)
    history = lineage([find_source(os.fspath(artifact))])
    # Masked copies go in the artifact's folder, because the temporary folder may be in memory.
    folder = user_path(artifact)
    parent = folder if os.access(folder, os.W_OK) and folder.is_dir() else None
    with tempfile.TemporaryDirectory(prefix=".upload-", dir=parent) as copies:
        files = masked_files(upload.files, history, Path(copies))
        return _send(upload._replace(files=files), repository, public)


def prepare_upload(
    artifact: PathLike, repository: str, scores: Sequence[PathLike] = (), license: str | None = None
) -> Upload:
    """Build the masked card and list the files, without sending anything.

    Every check that does not need the Hub is made here, so a dry run finds the same mistakes.
    """
    from endonym.data.corpus import GENERATED_ROWS_FILE
    from endonym.release.publish.card import build_card, data_files
    from endonym.release.publish.uploads import check_gguf, files_to_send, redacted_regions

    license = license and require_hub_id(license)
    source = find_source(os.fspath(artifact))
    if not source.manifest:
        raise UserError(f"{artifact} is not the --out folder of a step.")
    is_model = step_class(source.manifest.kind).output_type.is_publishable_model
    files = files_to_send(source, is_model)
    if not is_model and not data_files(source):
        raise UserError(
            f"{artifact} is the result of '{source.manifest.kind}'. Only a model or a data set "
            "can be published."
        )
    if "adapter_config.json" in files and not _has_hub_base(source):
        raise UserError(f"{artifact} is an adapter for a model on this machine. Merge it first.")
    evaluations = [find_source(os.fspath(path)) for path in scores]
    history = lineage([source])
    check_gguf(files, history)
    if GENERATED_ROWS_FILE in files and redacted_regions(history) is None:
        print_status(
            "No redact step has masked this text, so any contacts in it are sent as they are."
        )
    card = build_card(source, evaluations, repository.rpartition("/")[2], license)
    boundary = PrivacyBoundary(lineage([source, *evaluations]))
    return Upload(_mask_card(card, boundary), files, is_model)


def _mask_card(card: str, boundary: PrivacyBoundary) -> str:
    """Mask a card for sharing, and write its licence as an id that the Hub accepts."""
    from huggingface_hub import RepoCard

    from endonym.release.publish.card import front_matter

    parsed = RepoCard(card)
    metadata = parsed.data.to_dict()
    for name in metadata.keys() - _UNMASKED_FIELDS:
        metadata[name] = boundary.mask_value(metadata[name])
    metadata |= license_fields(metadata.get("license") or OTHER_LICENSE)
    return f"{front_matter(metadata)}\n{map_text(parsed.text, boundary.mask_text)}"


def _send(upload: Upload, repository: str, public: bool) -> str:
    """Create the repository if necessary, check its visibility, and upload in one commit."""
    from huggingface_hub import CommitOperationAdd, HfApi

    api, repo_type = HfApi(), "model" if upload.is_model else "dataset"
    with hub_errors(f"Could not create or open {repository} on the Hugging Face Hub"):
        url = api.create_repo(repository, repo_type=repo_type, private=not public, exist_ok=True)
        is_private = api.repo_info(url.repo_id, repo_type=repo_type).private
    if is_private == public:
        visibility = "private" if is_private else "public"
        remedy = "Make it public on the Hub" if public else "Pass --public"
        raise UserError(
            f"{repository} exists and is {visibility}, so nothing was sent. {remedy}, or use "
            "another name."
        )
    operations = [CommitOperationAdd(name, path) for name, path in upload.files.items()]
    operations.append(CommitOperationAdd("README.md", upload.card.encode()))
    with hub_errors(f"Could not upload to {repository} on the Hugging Face Hub"):
        api.create_commit(
            url.repo_id, operations, commit_message="Upload with endonym", repo_type=repo_type
        )
    return str(url)


def _has_hub_base(adapter: Source) -> bool:
    from endonym.model.adapters import resolve_adapter_stack

    base, _ = resolve_adapter_stack(adapter)
    return base.on_hub
