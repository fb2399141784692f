"""A study of eight small runs, against the same runs started one after another.

    python benchmarks/study_speed.py DATA_FOLDER [SIZE TOKENS]

On a GPU, try 2m 2m.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

from measure import cost, target

RATES, SEEDS = (0.001, 0.002, 0.004, 0.008), 2


def main(data: Path, size: str = "200k", tokens: str = "200k") -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)

        def endonym(*line: object, out: str) -> float:
            return cost("-m", "endonym", *line, "--out", home / out).wall

        endonym("dedup", data / "corpus/hye/ilur-news.jsonl.gz", out="unique")
        endonym("split", home / "unique", out="split")
        text, test = home / "split/train", home / "split/test"
        entries = 1024 if "k" in size else 8192
        endonym("tokenizer", "train", text, "--vocab-size", entries, out="tokenizer")
        (recipe := home / "recipe.toml").write_text(f"""[steps.study]
            use = "study arms"
            test = "split/test"
            seeds = {SEEDS}
            vary.learning_rate = {list(RATES)}
            train.corpus = "split/train"
            train.tokenizer = "tokenizer"
            train.size = "{size}"
            train.tokens = "{tokens}"
            train.context = 256
        """)
        together = endonym("run", recipe, out="together")
        clearing = endonym("decontaminate", text, "--against", test, out="clean")
        shared = f"--tokenizer={home / 'tokenizer'}", f"--size={size}", f"--tokens={tokens}"
        training = scoring = 0.0
        for name, (rate, seed) in enumerate(product(RATES, range(SEEDS))):
            own = ["--context=256", "--learning-rate", rate, "--seed", seed]
            training += endonym("train", home / "clean", *shared, *own, out=str(name))
            scored = home / str(name), "--task", test, "--max-bytes=300k"
            scoring += endonym("eval", *scored, out=f"{name}-scores")
    print(
        f"The study took {together:.0f} s; "
        f"the commands {training:.0f} to train and {scoring:.0f} to score"
    )
    return target("share of their time", together / (clearing + training + scoring), most=0.5)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).absolute(), *sys.argv[2:]))
