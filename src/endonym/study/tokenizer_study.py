"""Stock against extended: in bits per byte, and in how fast the text is written."""

import time

from endonym.data.conversations import Prompt
from endonym.data.corpus import open_corpus
from endonym.data.sampling import sampled_texts
from endonym.model.inference.session import opened
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.progress import unseen
from endonym.pipeline.sources import Source
from endonym.study.results import Results
from endonym.study.steps import Tokenizers
from endonym.study.summary import against_chance, outcome_of, side_by_side, who_won
from endonym.text.tokens import encode

_PROMPTS, _TOKENS = 4, 48


def tokenizers(study: Tokenizers, job: Job) -> Outcome:
    found = Results(study, job)
    stock, *extended = found.arms
    bits, best = found.language, min(extended, key=found.language.mean)
    texts = sampled_texts(open_corpus(job, job.sources["test"], whole=True), study.max_bytes)
    speeds = {arm: _bytes_a_second(found.models[arm][0], texts, job) for arm in (stock, best)}
    gap = bits.gap(best, stock)
    told = (
        f"At equal compute, extended ('{best}') ends {abs(gap.value) / bits.mean(stock):.1%} "
        f"{'below' if gap.value < 0 else 'above'} stock in bits per byte, and writes "
        f"{speeds[best] / speeds[stock]:.1f} times as fast. {against_chance(gap, found.seeds)}"
    )
    told += f" Of all arms, {who_won(found)}" if gap.value < 0 and len(extended) > 1 else ""
    outcome = outcome_of(found, told, side_by_side(found), bytes_written_a_second=speeds)
    outcome.results["bytes_a_second"] = speeds
    return outcome


def _bytes_a_second(model: Source, texts: list[str], job: Job) -> int:
    """Its tokens a second, one reply at a time, times the bytes that a token of real text has."""
    with opened(model, job.workers, job.place(f"speed-{time.time_ns()}")) as session:
        rates = []
        for seed, text in enumerate((texts * _PROMPTS)[:_PROMPTS]):
            prompt, started = (
                Prompt(text=text[:8], max_tokens=_TOKENS, seed=seed),
                time.perf_counter(),
            )
            (tokens,) = session.writer.tokens([prompt], unseen)
            rates.append((len(tokens) + 1) / (time.perf_counter() - started))
        size = sum(len(text.encode()) for text in texts)
        return round(max(rates) * size / len(encode(session.vocabulary.plain, texts).values))
