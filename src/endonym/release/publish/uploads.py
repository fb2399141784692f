"""Choose the files that `publish` sends, and make masked copies of those with private content."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.corpus import GENERATED_ROWS_FILE
from endonym.data.jsonl_io import read_json_lines, write_json_lines
from endonym.data.origins import replace_origin_hashes
from endonym.data.redaction import Regions, mask_columns, mask_field, unique_masked_id
from endonym.data.shards import Shard, store
from endonym.pipeline.errors import UserError
from endonym.pipeline.lineage import LineageEntry
from endonym.pipeline.privacy import (
    map_strings,
    mask_for_sharing,
    mask_keys,
    mask_paths,
    mask_secrets,
)
from endonym.pipeline.progress import print_status
from endonym.pipeline.sources import Source
from endonym.release.provenance import with_kind
from endonym.text.scripts import regions_of

_DATA_FILE = re.compile(rf"([^/]+/)?(data/[^/]+\.parquet|{re.escape(GENERATED_ROWS_FILE)})")
_MODEL_FILE = re.compile(
    r"(?!checkpoints/)([^/]+/)?"
    r"([^/]+\.(safetensors(\.index\.json)?|gguf|jinja|model)|Modelfile|merges\.txt|(\w*config"
    r"|tokenizer|vocab|added_tokens|special_tokens_map|chat_template)\.json)"
)
_PROVENANCE_COLUMNS = ("id", "language", "source", "license", "url", "date", "metadata")
# How a local path starts. Other values that start with a slash may be paths on a web site.
_LOCAL_PATH_START = (
    r"file://|[A-Za-z]:[\\/]|~\w*/|\.\./|\\\\"
    r"|/(home|Users|root|mnt|media|Volumes|tmp|var|private|srv|opt|data|scratch|work\w*|content)/"
)


def files_to_send(source: Source, is_model: bool) -> dict[str, Path]:
    """List the weights, configuration or data, by their names on the Hub.

    This is an allowlist, so rejected text, logs, caches and manifests are never sent.
    """
    allowed = _MODEL_FILE if is_model else _DATA_FILE
    return {name: source.path / name for name in source.files if allowed.fullmatch(name)}


def check_gguf(files: dict[str, Path], history: Sequence[LineageEntry]) -> None:
    """Refuse a GGUF file whose built-in system prompt is private, since it cannot be masked."""
    has_gguf = any(name.endswith(".gguf") for name in files)
    if has_gguf and (step := _step_with_private_prompt(history)):
        raise UserError(
            f"The system prompt that '{step}' put into this model holds a contact, a key or a "
            "local path, and it cannot be masked inside a GGUF file. Nothing was sent. Change that "
            "step's system or name and run it again. If you want everybody to see the prompt, "
            "send the file with `hf upload`."
        )


def masked_files(
    files: dict[str, Path], history: Sequence[LineageEntry], folder: Path
) -> dict[str, Path]:
    """Return the files to send. Those that need masking are replaced by copies in `folder`."""
    regions = redacted_regions(history)
    has_private_prompt = bool(_step_with_private_prompt(history))
    if has_private_prompt:
        print_status(
            "The system prompt holds a contact, a key or a local path. It is masked in the upload."
        )
    # A `redact` that only counted the contacts is how the user chooses to publish them.
    keeps_contacts = regions is None and any(with_kind(history, "redact"))
    shards = _ShardMasker(regions or (), keeps_contacts)
    to_send = dict(files)
    for number, (name, path) in enumerate(files.items()):
        copy, file_name = folder / str(number), PurePosixPath(name).name
        if file_name.endswith(".parquet"):
            table = Shard.from_parquet(path).read()
            masked_table = shards.mask(table)
            if not masked_table.equals(table):
                store(masked_table, copy)
        elif file_name == GENERATED_ROWS_FILE:
            rows = enumerate(read_json_lines(path))
            write_json_lines(copy, (_mask_row(row, regions, index) for index, row in rows))
        elif file_name.endswith(("config.json", "chat_template.json")):
            config = json.loads(path.read_bytes())
            masked_config = _mask_config("", config, has_private_prompt)
            if masked_config != config:
                copy.write_text(json.dumps(masked_config, indent=2), "utf-8")
        elif has_private_prompt and file_name.endswith(".jinja"):
            copy.write_text(_mask_template(path.read_text("utf-8")), "utf-8")
        if copy.exists():
            to_send[name] = copy
    if count := shards.contact_counts.total():
        print_status(
            f"{count:,} e-mail addresses and phone numbers are masked in the upload. To "
            "send them, publish the result of `redact --mode count` on text that was never masked."
        )
    return to_send


def redacted_regions(history: Sequence[LineageEntry]) -> Regions | None:
    """Return the regions that `redact` was given, or None if no step masked contacts."""
    all_settings = [entry.manifest.settings for entry in with_kind(history, "redact")]
    masking = [settings for settings in all_settings if settings["mode"] == "mask"]
    if not masking:
        return None
    return tuple(region for settings in masking for region in settings["region"])


class _ShardMasker:
    """Masks the shards of one corpus, which must be given in order."""

    def __init__(self, regions: Regions, keeps_contacts: bool) -> None:
        self._regions, self._keeps_contacts = regions, keeps_contacts
        self._first_row = 0
        """The position in the corpus of the next shard's first row. It keeps masked ids unique."""
        self._new_hashes: dict[str, str] = {}
        self.contact_counts: Counter[str] = Counter()

    def mask(self, table: pa.Table) -> pa.Table:
        """Return a shard without contacts, API keys or local paths."""
        if not self._keeps_contacts:
            table = self._mask_contacts(table)
        table = _mask_keys_and_paths(table, self._first_row)
        self._first_row += len(table)
        return table

    def _mask_contacts(self, table: pa.Table) -> pa.Table:
        """Mask the contacts that no `redact` has masked.

        Recorded hashes of the unmasked text are replaced too, since a number could be recovered
        from one by trying every possibility.
        """
        names = ("text", *_PROVENANCE_COLUMNS)
        columns, counts = mask_columns(table, names, self._regions, self._first_row)
        for column_counts in counts.values():
            self.contact_counts.update(column_counts)
        for name, column in columns.items():
            table = table.set_column(table.column_names.index(name), name, column)
        metadata = pa.array(replace_origin_hashes(table, self._new_hashes), pa.string())
        return table.set_column(table.column_names.index("metadata"), "metadata", metadata)


def _mask_keys_and_paths(table: pa.Table, first_row: int) -> pa.Table:
    """Mask registered secrets in a shard's text, and keys and local paths in its other columns."""
    for index, name in enumerate(table.column_names):
        values = table[name].to_pylist()
        joined = "\n".join(filter(None, values))
        # Most columns need nothing, and one test of the whole column shows that quickly.
        if name == "text":
            needs_masking = mask_secrets(joined) != joined
        else:
            has_path = pc.any(pc.match_substring_regex(table[name], _LOCAL_PATH_START)).as_py()
            needs_masking = has_path or mask_keys(joined) != joined
        if not needs_masking:
            continue
        mask = {"text": mask_secrets, "metadata": _mask_metadata}.get(name, _mask_value)
        masked = [value and mask(value) for value in values]
        if name == "id":
            pairs = enumerate(zip(masked, values, strict=True), first_row)
            masked = [
                new if new == old else unique_masked_id(new, row, "") for row, (new, old) in pairs
            ]
        if masked != values:
            table = table.set_column(index, name, pa.array(masked, pa.string()))
    return table


def _step_with_private_prompt(history: Sequence[LineageEntry]) -> str | None:
    """Return the name of a step that put something private into the chat template, if any."""
    for entry in with_kind(history, "sft"):
        prompts = (entry.manifest.settings.get(name) or "" for name in ("system", "name"))
        if any(mask_for_sharing(prompt) != prompt for prompt in prompts):
            return entry.name
    return None


def _mask_template(template: str) -> str:
    """Mask each JSON string in a chat template, which is how the system prompt is written there."""

    def mask_literal(literal: re.Match[str]) -> str:
        try:
            text = json.loads(literal[0])
        except ValueError:
            return literal[0]
        masked = mask_for_sharing(text)
        return literal[0] if masked == text else json.dumps(masked, ensure_ascii=False)

    return re.sub(r'"(?:[^"\\\n]|\\.)*"', mask_literal, template)


def _mask_config(key: str, value: Any, has_private_prompt: bool) -> Any:
    """Mask a value of a JSON configuration.

    Relative paths are masked only under the keys that hold paths, since a token may look like one.
    """
    if isinstance(value, dict):
        return {name: _mask_config(name, item, has_private_prompt) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    if re.search(r"(path|file|dir|model_name)\Z", key):
        is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", value) and not Path(value).exists()
        last_name = re.split(r"[/\\]", value.rstrip("/\\"))[-1]
        return value if is_hub_name else mask_for_sharing(last_name)
    if key == "chat_template" and has_private_prompt:
        return _mask_template(value)
    return _mask_value(value) if len(value) < 4096 else value


def _mask_value(value: str) -> str:
    """Mask API keys, and the folders of a value that is a local path."""
    return mask_keys(mask_paths(value) if re.match(_LOCAL_PATH_START, value) else value)


def _mask_metadata(metadata: str) -> str:
    fields = orjson.loads(metadata)
    masked = map_strings(fields, _mask_value)
    return metadata if masked == fields else orjson.dumps(masked).decode()


def _mask_row(row: dict[str, Any], regions: Regions | None, position: int) -> dict[str, Any]:
    """Mask a generated row. Contacts in its text stay, since a tool call may need them."""
    masked = map_strings(row, mask_secrets)
    for name in (*_PROVENANCE_COLUMNS, "document", "teacher"):
        if name not in row:
            continue
        masked = masked | {name: map_strings(masked[name], _mask_value)}
        if regions is not None:
            row_regions = regions or regions_of(str(row.get("language") or "und"))
            masked[name] = mask_field(name, masked[name], row_regions, Counter())
    if masked.get("id") != row.get("id"):
        masked["id"] = unique_masked_id(str(masked["id"]), position, "")
    return masked
