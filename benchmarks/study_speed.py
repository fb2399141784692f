"""Time a study of eight small runs against the same runs started one after another.

    python benchmarks/study_speed.py DATA_FOLDER [SIZE TOKENS]

On a GPU, try a SIZE of 2m and 2m TOKENS.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

from measure import cost, target

LEARNING_RATES, SEEDS = (0.001, 0.002, 0.004, 0.008), 2


def main(data: Path, size: str = "200k", tokens: str = "200k") -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def endonym(*arguments: object, out: str) -> float:
            return cost("-m", "endonym", *arguments, "--out", folder / out).wall

        endonym("dedup", data / "corpus/hye/ilur-news.jsonl.gz", out="unique")
        endonym("split", folder / "unique", out="split")
        text, test = folder / "split/train", folder / "split/test"
        vocab_size = 1024 if "k" in size else 8192
        endonym("tokenizer", "train", text, "--vocab-size", vocab_size, out="tokenizer")
        (recipe := folder / "recipe.toml").write_text(f"""[steps.study]
            use = "study arms"
            test = "split/test"
            seeds = {SEEDS}
            vary.learning_rate = {list(LEARNING_RATES)}
            train.corpus = "split/train"
            train.tokenizer = "tokenizer"
            train.size = "{size}"
            train.tokens = "{tokens}"
            train.context = 256
        """)
        together = endonym("run", recipe, out="together")
        decontaminating = endonym("decontaminate", text, "--against", test, out="clean")
        shared = f"--tokenizer={folder / 'tokenizer'}", f"--size={size}", f"--tokens={tokens}"
        training = scoring = 0.0
        for name, (lr, seed) in enumerate(product(LEARNING_RATES, range(SEEDS))):
            run_options = ["--context=256", "--learning-rate", lr, "--seed", seed]
            training += endonym("train", folder / "clean", *shared, *run_options, out=str(name))
            scored = folder / str(name), "--task", test, "--max-bytes=300k"
            scoring += endonym("eval", *scored, out=f"{name}-scores")
    print(
        f"The study took {together:.0f} s; "
        f"the commands {training:.0f} to train and {scoring:.0f} to score"
    )
    return target(
        "fraction of their time", together / (decontaminating + training + scoring), most=0.5
    )


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).absolute(), *sys.argv[2:]))
