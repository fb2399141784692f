"""Tokenise a corpus into one file of token ids, which every process memory-maps."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from endonym.data.composition import COMPOSITION_COLUMNS, Composition
from endonym.data.corpus import Corpus
from endonym.data.shards import Shard
from endonym.pipeline.digests import file_digest
from endonym.pipeline.job import Job
from endonym.pipeline.progress import print_status
from endonym.text.fast_tokenize import BulkEncoder
from endonym.text.ragged import Ragged, offsets_of
from endonym.train.data.text_dataset import HeldOutTail, TextDataset

_FileDigests = dict[Path, str]
"""The files that a task wrote, each with its hash."""


class TokenizedCorpus(NamedTuple):
    """A file with each document's uint32 token ids, followed by EOS."""

    path: Path
    sizes: np.ndarray
    """The number of tokens in each document, with its EOS."""

    def documents(self) -> Ragged:
        """Memory-map the file, as one row for each document."""
        return Ragged(np.asarray(np.memmap(self.path, np.uint32, "r")), offsets_of(self.sizes))


class TextSource(NamedTuple):
    """A data source: a tokenised corpus, less what is held out for validation."""

    corpus: TokenizedCorpus
    held_out: np.ndarray = np.empty(0, int)
    """The indices of the documents that are held out whole."""
    tail: HeldOutTail | None = None

    def open(self, bos_id: int, seed: list[int]) -> TextDataset:
        """Memory-map the corpus. `seed` sets the order of each epoch."""
        return TextDataset(self.corpus.documents(), bos_id, seed, self.held_out, self.tail)


def tokenize_corpus(job: Job, corpus: Corpus, encoder: BulkEncoder, eos_id: int) -> TokenizedCorpus:
    """Tokenise the shards in parallel, and join the results in the job's scratch folder."""
    folder = job.scratch_dir("tokens")
    tasks = [(shard, encoder, eos_id, folder / str(n)) for n, shard in enumerate(corpus.shards)]
    token_files, size_files = zip(*_map_verified(job, "Tokenising", _tokenize, tasks), strict=True)
    if len(token_files) > 1:
        (token_files,) = _map_verified(job, "Joining", _join, [(token_files, folder / "all")])
    return TokenizedCorpus(token_files[0], np.concatenate([np.load(file) for file in size_files]))


def record_trained_documents(
    composition: Composition, corpus: Corpus, tokens_read: np.ndarray, replay_models: set[str]
) -> None:
    """Add the documents that are trained on to `composition`, for the model card.

    `tokens_read` has a count for each document. `replay_models` names the models that generated
    any of the text with `rehearse`.
    """
    for shard, tokens in split_by_shard(corpus, tokens_read):
        table = shard.read(COMPOSITION_COLUMNS).append_column("tokens", pa.array(tokens))
        composition.add_documents(table.filter(tokens > 0), replay_models)


def split_by_shard(corpus: Corpus, values: np.ndarray) -> Iterator[tuple[Shard, np.ndarray]]:
    """Pair each shard with its part of an array that has a value for each document."""
    return zip(corpus.shards, np.split(values, corpus.starts()[1:-1]), strict=True)


def _map_verified(
    job: Job, label: str, task: Callable[..., _FileDigests], arguments: Sequence[tuple[Any, ...]]
) -> list[tuple[Path, ...]]:
    """Run the tasks, and run again any whose files were damaged while the step was stopped."""
    results = job.map(label, task, arguments)
    for digests, task_arguments in zip(results, arguments, strict=True):
        if any(file_digest(path) != digest for path, digest in digests.items()):
            print_status("A file of token ids is damaged, so it is being rebuilt.")
            task(*task_arguments)
    return [tuple(digests) for digests in results]


def _tokenize(shard: Shard, encoder: BulkEncoder, eos_id: int, path: Path) -> _FileDigests:
    ids, offsets = encoder.encode(shard.read(["text"])["text"].to_pylist())
    path.write_bytes(np.insert(ids, offsets[1:], eos_id).data)
    sizes_path = path.with_suffix(".npy")
    np.save(sizes_path, np.diff(offsets) + 1)
    return {file: file_digest(file) for file in (path, sizes_path)}


def _join(files: tuple[Path, ...], path: Path) -> _FileDigests:
    with path.open("wb") as joined:
        for file in files:
            with file.open("rb") as part:
                shutil.copyfileobj(part, joined)
    return {path: file_digest(path)}
