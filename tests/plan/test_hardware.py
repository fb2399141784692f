"""`init` chooses a base and a precision with which the whole recipe fits the machine."""

import tomllib
from dataclasses import replace

import pytest
import transformers as hf
from hardware import CARDS, GIB, pretend_machine
from kit import prose, write_jsonl
from shapes import SHAPES

from endonym import UserError, init, plan_recipe
from endonym.forecast import throughput
from endonym.forecast.text_stats import TextStats
from endonym.plan.init import budget
from endonym.plan.init.inventory import LanguageInventory

NAMES = "gemma-4-e4b", "gemma-4-e2b", "qwen3-1.7b", "smollm2-135m"


@pytest.fixture(scope="module")
def bases(tokenizer, tmp_path_factory):
    """Save the configurations of chat models. Planning reads no weights."""
    folder = tmp_path_factory.mktemp("bases")
    chat_tokenizer = hf.AutoTokenizer.from_pretrained(tokenizer.path)
    chat_tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    for name in NAMES:
        SHAPES[name]().save_pretrained(folder / name)
        chat_tokenizer.save_pretrained(folder / name)
    return folder


@pytest.fixture
def machine(bases, monkeypatch):
    def pretend(*description):
        pretend_machine(monkeypatch, *description)
        speed = throughput.DeviceSpeed(3e13, 5e10)
        monkeypatch.setattr(throughput, "measure_speed", lambda *_: speed)
        monkeypatch.setitem(budget.BASES, "cuda", tuple(str(bases / name) for name in NAMES))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    return pretend


@pytest.mark.parametrize(
    ("description", "name", "flag"),
    [
        (CARDS["24 GB"], "gemma-4-e4b", None),
        (CARDS["T4"], "gemma-4-e4b", "eight_bit"),
        ((11.7, 16, (8, 6)), "gemma-4-e4b", "four_bit"),
        (CARDS["8 GB"], "qwen3-1.7b", "eight_bit"),
        ((23.5, 5, (8, 9)), "gemma-4-e2b", None),  # The host is too small to export E4B.
    ],
)
def test_the_best_base_is_chosen_with_the_most_bits_that_fit(machine, description, name, flag):
    machine(*description)
    base = budget.choose_base(None)
    assert (base.name.rpartition("/")[2], base.quantization_flag) == (name, flag)


def test_a_named_base_that_cannot_fit_is_refused(machine, bases):
    machine(*CARDS["8 GB"])
    with pytest.raises(UserError, match=r"needs at least .* GiB"):
        budget.choose_base(str(bases / "gemma-4-e4b"))


def test_question_headings_do_not_replace_replies_to_statements(machine):
    machine(*CARDS["H100"])
    text, base = TextStats(6e6, 2000, [prose(0)]), budget.choose_base(None)
    questions = LanguageInventory("qaa", text=text, question_bytes=2e5)
    sizes = budget.make_budget([questions], base, None, has_english=False)
    assert sizes.needs_more_conversations(questions)
    assert not sizes.needs_more_conversations(replace(questions, conversation_bytes=2e5))


@pytest.mark.slow
@pytest.mark.parametrize("card", ["T4", "8 GB", "24 GB"])
def test_every_step_of_the_recipe_fits(machine, card, tmp_path):
    machine(*CARDS[card])
    text = write_jsonl(tmp_path / "text.jsonl", [prose(n, 3) for n in range(4000)])
    recipe = init("qaa", f"qaa={text}", tmp_path / "out")
    adapted = tomllib.loads(recipe.read_text())["steps"]["adapted"]
    assert adapted.get("eight_bit", False) == (card != "24 GB")
    results = plan_recipe(recipe, tmp_path / "out").results
    assert not [message for message in results["missing"] if "GiB" in message]
    assert CARDS[card][0] / 2 < results["memory"] / GIB < CARDS[card][0]
