"""`publish`: a model or a data set to the Hugging Face Hub. It is no step, so no recipe does it."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from endonym.pipeline.errors import UserError
from endonym.pipeline.hub import hub_errors
from endonym.pipeline.lineage import lineage
from endonym.pipeline.markdown import map_text
from endonym.pipeline.progress import say
from endonym.pipeline.sharing import Boundary
from endonym.pipeline.sources import Source, find_source
from endonym.release.publish.hub_licenses import OTHER, checked_license, license_fields

Place = str | os.PathLike[str]


def draft(
    artifact: Place, repository: str, scores: Sequence[Place] = (), license: str | None = None
) -> tuple[str, dict[str, Path], bool]:
    """Return the card, the files by their names on the Hub, and whether it is a model.

    Whatever can be refused without asking the Hub is refused here.
    """
    from endonym.data.corpus import GENERATED
    from endonym.release.publish.card import MODELS, card, data_files
    from endonym.release.publish.uploads import check_gguf, files_to_send, redacted_regions

    license = license and checked_license(license)
    source = find_source(os.fspath(artifact))
    if not source.manifest:
        raise UserError(f"{artifact} is not the --out folder of a step.")
    is_model = source.manifest.kind in MODELS
    files = files_to_send(source, is_model)
    if not is_model and not data_files(source):
        raise UserError(
            f"{artifact} is the result of '{source.manifest.kind}': no model or data set."
        )
    if "adapter_config.json" in files and not _has_public_base(source):
        raise UserError(f"{artifact} is an adapter for a model on this machine. Merge it first.")
    evaluations = [find_source(os.fspath(place)) for place in scores]
    check_gguf(files, history := lineage([source]))
    if GENERATED in files and redacted_regions(history) is None:
        say("No redact step has masked this text, so any contacts in it are sent as they are.")
    text = card(source, evaluations, repository.rpartition("/")[2], license)
    return _for_the_hub(text, Boundary(lineage([source, *evaluations]))), files, is_model


def _for_the_hub(card: str, boundary: Boundary) -> str:
    """Mask a card, and write its licence as the Hub wants it."""
    from huggingface_hub import RepoCard

    parsed = RepoCard(card)
    fields, body = parsed.data.to_dict(), parsed.text
    for name in fields.keys() - {
        "configs",
        "language",
        "tags",
    }:  # These are ours, and no free text.
        fields[name] = boundary.shown(fields[name])
    fields |= license_fields(fields.get("license") or OTHER)
    lines = (f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items())
    return "\n".join(["---", *lines, "---", map_text(body, boundary.text)])


def publish(
    artifact: Place,
    repository: str,
    *,
    scores: Sequence[Place] = (),
    license: str | None = None,
    public: bool = False,
) -> str:
    """Upload with a card, and give the address. It is private unless `public`."""
    from endonym.release.publish.uploads import masked_files

    text, files, is_model = draft(artifact, repository, scores, license)
    history = lineage([find_source(os.fspath(artifact))])
    # Masked copies go beside the artifact, because the system's temporary folder may be in memory.
    home = Path(artifact).expanduser()
    place = home if os.access(home, os.W_OK) and home.is_dir() else None
    with tempfile.TemporaryDirectory(prefix=".upload-", dir=place) as folder:
        masked = masked_files(files, history, Path(folder))
        return _upload(repository, text, masked, is_model, public)


def _upload(
    repository: str, card: str, files: dict[str, Path], is_model: bool, public: bool
) -> str:
    from huggingface_hub import CommitOperationAdd, HfApi

    hub, kind = HfApi(), "model" if is_model else "dataset"
    with hub_errors(f"The Hub did not take {repository}"):
        address = hub.create_repo(repository, repo_type=kind, private=not public, exist_ok=True)
        is_private = hub.repo_info(address.repo_id, repo_type=kind).private
    if is_private == public:
        raise UserError(
            f"{repository} exists and is {'private' if is_private else 'public'}, so nothing was "
            f"sent. {'Change that on the Hub' if public else 'Pass --public'}, or use another name."
        )
    uploads = [CommitOperationAdd(name, path) for name, path in files.items()]
    uploads.append(CommitOperationAdd("README.md", card.encode()))
    with hub_errors(f"The Hub did not take {repository}"):
        hub.create_commit(
            address.repo_id, uploads, commit_message="Upload with endonym", repo_type=kind
        )
    return str(address)


def _has_public_base(source: Source) -> bool:
    from endonym.model.adapters import stack_of

    return stack_of(source)[0].on_hub
