"""Choose the files that `publish` sends, and pass their content through the privacy boundary."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.corpus import GENERATED
from endonym.data.jsonl_io import read_lines, write_lines
from endonym.data.origins import with_new_hashes
from endonym.data.redaction import Regions, mask_columns, mask_field, unique_id
from endonym.data.shards import Shard, store
from endonym.pipeline.errors import UserError
from endonym.pipeline.lineage import Entry
from endonym.pipeline.privacy import for_sharing, map_strings, mask_keys, mask_paths, scrub
from endonym.pipeline.progress import say
from endonym.pipeline.sources import Source
from endonym.text.scripts import regions_of

_DATA_FILE = re.compile(rf"([^/]+/)?(data/[^/]+\.parquet|{re.escape(GENERATED)})")
_MODEL_FILE = re.compile(
    r"(?!checkpoints/)([^/]+/)?"
    r"([^/]+\.(safetensors(\.index\.json)?|gguf|jinja|model)|Modelfile|merges\.txt|(\w*config"
    r"|tokenizer|vocab|added_tokens|special_tokens_map|chat_template)\.json)"
)
_PROVENANCE = ("id", "language", "source", "license", "url", "date", "metadata")
# Other values that start with a slash may be paths on a web site.
_LOCAL = (
    r"file://|[A-Za-z]:[\\/]|~\w*/|\.\./|\\\\"
    r"|/(home|Users|root|mnt|media|Volumes|tmp|var|private|srv|opt|data|scratch|work\w*|content)/"
)


def files_to_send(source: Source, is_model: bool) -> dict[str, Path]:
    """List the weights, configuration or data.

    Only known kinds of file are listed, so rejected text, logs, caches and manifests never are.
    """
    wanted = _MODEL_FILE if is_model else _DATA_FILE
    return {name: source.path / name for name in source.files if wanted.fullmatch(name)}


def check_gguf(files: dict[str, Path], history: Sequence[Entry]) -> None:
    """Refuse a GGUF file whose built-in system prompt is private, since it cannot be masked."""
    if any(name.endswith(".gguf") for name in files) and (step := _private_prompt(history)):
        raise UserError(
            f"The system prompt that '{step}' put into this model holds a contact, a key or a "
            "local path, and it cannot be masked inside a GGUF file. Nothing was sent. Change that "
            "step's system or name and run it again. If you want everybody to see the prompt, "
            "send the file with `hf upload`."
        )


def masked_files(files: dict[str, Path], history: Sequence[Entry], folder: Path) -> dict[str, Path]:
    """Return the files to send. Those that need masking are replaced by copies in `folder`."""
    regions, has_prompt = redacted_regions(history), bool(_private_prompt(history))
    if has_prompt:
        say("The system prompt holds a contact, a key or a local path. It is masked in the upload.")
    masked, first = dict(files), 0
    renamed: dict[str, str] = {}
    contacts: Counter[str] = Counter()
    keeps_contacts = regions is None and any(e.manifest.kind == "redact" for e in history)
    for number, (name, path) in enumerate(files.items()):
        copy, kind = folder / str(number), PurePosixPath(name).name
        if kind.endswith(".parquet"):
            shown = table = Shard.stored(path).read()
            if not keeps_contacts:
                shown = _without_contacts(table, regions or (), first, contacts)
                metadata = pa.array(with_new_hashes(shown, renamed), pa.string())
                shown = shown.set_column(shown.column_names.index("metadata"), "metadata", metadata)
            if not (shown := _masked_shard(shown, first)).equals(table):
                store(shown, copy)
            first += len(table)
        elif kind == GENERATED:
            rows = enumerate(read_lines(path))
            write_lines(copy, (_masked_row(row, regions, at) for at, row in rows))
        elif kind.endswith(("config.json", "chat_template.json")):
            settings = json.loads(path.read_bytes())
            if (changed := _masked_config("", settings, has_prompt)) != settings:
                copy.write_text(json.dumps(changed, indent=2), "utf-8")
        elif has_prompt and kind.endswith(".jinja"):
            copy.write_text(_masked_template(path.read_text("utf-8")), "utf-8")
        if copy.exists():
            masked[name] = copy
    if contacts:
        say(
            f"{contacts.total():,} e-mail addresses and phone numbers are masked in the upload. To "
            "send them, publish the result of `redact --mode count` on text that was never masked."
        )
    return masked


def redacted_regions(history: Sequence[Entry]) -> Regions | None:
    """The regions that `redact` was given, or None if no step masked contacts."""
    steps = [e.manifest.settings for e in history if e.manifest.kind == "redact"]
    steps = [settings for settings in steps if settings["mode"] == "mask"]
    return tuple(region for one in steps for region in one["region"]) if steps else None


def _private_prompt(history: Sequence[Entry]) -> str | None:
    """The name of a step that put something private into the chat template."""
    for entry in (entry for entry in history if entry.manifest.kind == "sft"):
        prompts = (entry.manifest.settings.get(name) or "" for name in ("system", "name"))
        if any(for_sharing(prompt) != prompt for prompt in prompts):
            return entry.name
    return None


def _masked_template(template: str) -> str:
    """Mask each JSON string in a chat template, which is how the system prompt is written there."""

    def masked(literal: re.Match[str]) -> str:
        try:
            text = json.loads(literal[0])
        except ValueError:
            return literal[0]
        shown = for_sharing(text)
        return literal[0] if shown == text else json.dumps(shown, ensure_ascii=False)

    return re.sub(r'"(?:[^"\\\n]|\\.)*"', masked, template)


def _masked_config(name: str, value: Any, has_prompt: bool) -> Any:
    """Mask paths only in the fields for them, because a token may look like one."""
    if isinstance(value, dict):
        return {key: _masked_config(key, inner, has_prompt) for key, inner in value.items()}
    if isinstance(value, str) and re.search(r"(path|file|dir|model_name)\Z", name):
        is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", value) and not Path(value).exists()
        return value if is_hub_name else for_sharing(re.split(r"[/\\]", value.rstrip("/\\"))[-1])
    if isinstance(value, str) and name == "chat_template" and has_prompt:
        return _masked_template(value)
    return _masked_value(value) if isinstance(value, str) and len(value) < 4096 else value


def _masked_value(value: str) -> str:
    return mask_keys(mask_paths(value) if re.match(_LOCAL, value) else value)


def _without_contacts(
    table: pa.Table, regions: Regions, first: int, counts: Counter[str]
) -> pa.Table:
    """Mask the contacts that no `redact` has masked, and add them to `counts`."""
    columns, found = mask_columns(table, ("text", *_PROVENANCE), regions, first)
    for kinds in found.values():
        counts.update(kinds)
    for name, column in columns.items():
        table = table.set_column(table.column_names.index(name), name, column)
    return table


def _masked_shard(table: pa.Table, first: int) -> pa.Table:
    """Mask keys and local paths."""
    for at, name in enumerate(table.column_names):
        values = table[name].to_pylist()
        joined = "\n".join(filter(None, values))
        is_text = name == "text"
        has_path = not is_text and pc.any(pc.match_substring_regex(table[name], _LOCAL)).as_py()
        if not has_path and (scrub if is_text else mask_keys)(joined) == joined:
            continue
        change = {"text": scrub, "metadata": _masked_metadata}.get(name, _masked_value)
        masked = [value and change(value) for value in values]
        if name == "id":
            pairs = enumerate(zip(masked, values, strict=True), first)
            masked = [new if new == old else unique_id(new, n, "") for n, (new, old) in pairs]
        if masked != values:
            table = table.set_column(at, name, pa.array(masked, pa.string()))
    return table


def _masked_metadata(metadata: str) -> str:
    fields = orjson.loads(metadata)
    masked = map_strings(fields, _masked_value)
    return metadata if masked == fields else orjson.dumps(masked).decode()


def _masked_row(row: dict[str, Any], regions: Regions | None, position: int) -> dict[str, Any]:
    masked = map_strings(row, scrub)
    for name in (name for name in (*_PROVENANCE, "document", "teacher") if name in row):
        masked = masked | {name: map_strings(masked[name], _masked_value)}
        if regions is not None:
            own = regions or regions_of(str(row.get("language") or "und"))
            masked[name] = mask_field(name, masked[name], own, Counter())
    if masked.get("id") != row.get("id"):
        masked["id"] = unique_id(str(masked["id"]), position, "")
    return masked
