"""`tokenizer train`: a byte-level BPE that gives the same ids in transformers and llama.cpp."""

import json
from collections.abc import Iterator

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from endonym.data.corpus import Corpus, open_corpus
from endonym.data.corpus_writer import unread_warnings
from endonym.data.sampling import sample_documents
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.progress import progress
from endonym.text.tokens import PRETOKENIZER_PATTERN, text_batches
from endonym.tokenizer.steps import TrainTokenizer

END_OF_TEXT = "<|endoftext|>"
SPECIAL_TOKENS = [END_OF_TEXT, "<|im_start|>", "<|im_end|>"]
TOKENIZER_CONFIG = {
    # Without this, AutoTokenizer uses the model's tokenizer class, and so that class's own regex.
    "tokenizer_class": "PreTrainedTokenizerFast",
    "eos_token": END_OF_TEXT,
    "pad_token": END_OF_TEXT,
    "clean_up_tokenization_spaces": False,
    "model_input_names": ["input_ids", "attention_mask"],
}


def train_tokenizer(step: TrainTokenizer, job: Job) -> StepResult:
    """Learn the BPE merges, and save the tokenizer in a folder that `AutoTokenizer` loads."""
    corpus = open_corpus(job, job.sources["corpus"])
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PRETOKENIZER_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=step.vocab_size,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_text_batches(corpus, step.max_bytes), trainer)
    if (size := tokenizer.get_vocab_size()) < step.vocab_size:
        raise UserError(
            f"This text fills only {size:,} of {step.vocab_size:,} vocabulary entries: at that "
            "size, every word in it is one token. Give more text, or a smaller --vocab-size."
        )
    (job.out / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
    (job.out / "tokenizer_config.json").write_text(json.dumps(TOKENIZER_CONFIG, indent=1))
    return StepResult(
        summary=f"a tokenizer with a vocabulary of {size:,} tokens",
        warnings=unread_warnings([corpus]),
        licenses=corpus.licenses,
    )


def _text_batches(corpus: Corpus, max_bytes: int) -> Iterator[list[str]]:
    with progress("Counting words", len(corpus.shards)) as advance:
        for table in sample_documents(corpus, max_bytes):
            for batch in text_batches(table["text"].to_pylist()):
                yield [text for _, text in batch]
            advance()
