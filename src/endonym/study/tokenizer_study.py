"""`study tokenizers`: compare the original and extended tokenizers in quality and in speed."""

import time

from endonym.data.conversations import Prompt
from endonym.data.corpus import open_corpus
from endonym.data.sampling import sampled_texts
from endonym.model.inference.session import open_session
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.progress import no_progress
from endonym.pipeline.sources import Source
from endonym.study.results import StudyResults
from endonym.study.steps import Tokenizers
from endonym.study.summary import (
    build_summary,
    describe_significance,
    describe_winner,
    plot_scores,
)
from endonym.text.tokens import encode_texts

_TIMED_PROMPTS = 4
_TOKENS_PER_REPLY = 48


def summarize_tokenizers(study: Tokenizers, job: Job) -> StepResult:
    """Compare the best extended variant with the stock one, in bits per byte and in speed."""
    results = StudyResults(study, job)
    bits = results.language
    stock, *extended = results.variants
    best = min(extended, key=bits.mean)
    texts = sampled_texts(open_corpus(job, job.sources["test"], strict=True), study.max_bytes)
    speeds = {
        variant: _generated_bytes_per_second(results.models[variant][0], texts, job)
        for variant in (stock, best)
    }
    change = bits.difference(best, stock)
    sentence = (
        f"At equal compute, extended ('{best}') ends {abs(change.value) / bits.mean(stock):.1%} "
        f"{'below' if change.value < 0 else 'above'} stock in bits per byte, and writes "
        f"{speeds[best] / speeds[stock]:.1f} times as fast. "
        f"{describe_significance(change, results.num_seeds)}"
    )
    if change.value < 0 and len(extended) > 1:
        sentence += f" Of all arms, {describe_winner(results)}"
    summary = build_summary(results, sentence, plot_scores(results), bytes_written_a_second=speeds)
    summary.results["bytes_a_second"] = speeds
    return summary


def _generated_bytes_per_second(model: Source, texts: list[str], job: Job) -> int:
    """Time generation at batch size 1, and convert the best tokens per second to bytes.

    The conversion uses the bytes per token of real text, not of what the small model generates.
    """
    # A new folder has an empty reply cache, so every reply is really generated.
    with open_session(model, job.workers, job.scratch_dir(f"speed-{time.time_ns()}")) as session:
        tokens_per_second = []
        for seed, text in enumerate((texts * _TIMED_PROMPTS)[:_TIMED_PROMPTS]):
            prompt = Prompt(text=text[:8], max_tokens=_TOKENS_PER_REPLY, seed=seed)
            started = time.perf_counter()
            (tokens,) = session.generator.generate_tokens([prompt], no_progress)
            tokens_per_second.append((len(tokens) + 1) / (time.perf_counter() - started))
        num_bytes = sum(len(text.encode()) for text in texts)
        num_tokens = len(encode_texts(session.tokenizer.raw, texts).values)
        return round(max(tokens_per_second) * num_bytes / num_tokens)
