"""`publish`: a model or a data set to the Hugging Face Hub. It is no step, so no recipe does it."""

import os
from collections.abc import Sequence
from pathlib import Path

from endonym.pipeline.errors import UserError
from endonym.pipeline.hub import asking
from endonym.pipeline.sources import Source, find_source

# What was dropped may be private or unlicensed, and a manifest names the user's folders.
_LEFT_OUT = ("rejected", "cut/", "checkpoints/", "classifier/", "README.md", "check.jsonl")
Place = str | os.PathLike[str]


def draft(
    artifact: Place, repository: str, scores: Sequence[Place] = (), license: str | None = None
) -> tuple[str, dict[str, Path], bool]:
    """The card, the files by their names there, and whether it is a model."""
    from endonym.release.card import MODELS, card, data_files

    source = find_source(os.fspath(artifact))
    if not source.manifest:
        raise UserError(f"{artifact} is not the --out folder of a step.")
    is_model = source.manifest.kind in MODELS
    files = {name: source.path / name for name in source.files if not name.startswith(_LEFT_OUT)}
    if not is_model and not data_files(source):
        raise UserError(
            f"{artifact} is the result of '{source.manifest.kind}': no model or data set."
        )
    if "adapter_config.json" in files and not _has_public_base(source):
        raise UserError(f"{artifact} is an adapter for a model on this machine. Merge it first.")
    evaluations = [find_source(os.fspath(place)) for place in scores]
    return card(source, evaluations, repository.rpartition("/")[2], license), files, is_model


def publish(
    artifact: Place,
    repository: str,
    *,
    scores: Sequence[Place] = (),
    license: str | None = None,
    public: bool = False,
) -> str:
    """Upload with a card, and give the address. It is private unless `public`."""
    from huggingface_hub import CommitOperationAdd, HfApi

    text, files, is_model = draft(artifact, repository, scores, license)
    hub, kind = HfApi(), "model" if is_model else "dataset"
    with asking(f"The Hub did not take {repository}"):
        address = hub.create_repo(repository, repo_type=kind, private=not public, exist_ok=True)
        is_private = hub.repo_info(address.repo_id, repo_type=kind).private
    if is_private == public:
        raise UserError(
            f"{repository} exists and is {'private' if is_private else 'public'}, so nothing was "
            f"sent. {'Change that on the Hub' if public else 'Pass --public'}, or use another name."
        )
    uploads = [CommitOperationAdd(name, path) for name, path in files.items()]
    uploads.append(CommitOperationAdd("README.md", text.encode()))
    with asking(f"The Hub did not take {repository}"):
        hub.create_commit(
            address.repo_id, uploads, commit_message="Upload with endonym", repo_type=kind
        )
    return str(address)


def _has_public_base(source: Source) -> bool:
    from endonym.model.adapters import stack_of

    return stack_of(source)[0].on_hub
