"""How near `plan` comes to the time and memory of real runs. The machine must be idle.

python benchmarks/plan_speed.py DATA_FOLDER
"""

import sys
import tempfile
from pathlib import Path

from measure import cost, target

from endonym import plan_recipe

RECIPES = Path(__file__).parents[1] / "recipes"


def main(data: Path) -> bool:
    corpus, met = data / "corpus", True
    welsh = [
        f"text.corpus={corpus}/cym",
        f"english_text.corpus={corpus}/eng/onestopenglish.jsonl.gz",
    ]
    runs = {
        "scratch": [f"text.corpus={corpus}/hye", "model.size=2m", "model.tokens=400k"],
        "adapt": [
            *welsh,
            "english_text.side=",
            "english_text.max_chars=1000",
            "adapted.tokens=16k",
        ],
    }
    for name, overrides in runs.items():
        with tempfile.TemporaryDirectory() as out:
            plan = plan_recipe(recipe := RECIPES / f"{name}.toml", out, overrides=overrides).results
            real = cost(
                "-m", "endonym", "run", recipe, "--out", out, *(f"--set={o}" for o in overrides)
            )
        print(
            f"{name}: {plan['seconds']:.0f} s and {plan['memory'] / 1e6:.0f} MB foreseen; "
            f"{real.wall:.0f} s and {real.peak_mb:.0f} MB"
        )
        met &= target("error in time", abs(plan["seconds"] / real.wall - 1), most=0.25)
        met &= target("error in memory", abs(plan["memory"] / 1e6 / real.peak_mb - 1), most=0.25)
    return met


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).absolute()))
