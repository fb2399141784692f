from dataclasses import replace

import pytest

from endonym.data.conversations import Prompt, Reply
from endonym.model.chat.renderer import Format
from endonym.model.load import load_vocabulary
from endonym.pipeline.sources import find_source

TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOOL = {"name": "tywydd", "description": "Երևան", "parameters": {}}


@pytest.fixture
def vocabulary(tokenizer):
    return load_vocabulary(find_source(str(tokenizer.path)))


def format_with(vocabulary, template, ends=()):
    vocabulary.saved.chat_template = template
    return Format(vocabulary, [vocabulary.saved.convert_tokens_to_ids(end) for end in ends])


def user(text):
    return [{"role": "user", "content": text}]


def test_a_base_model_that_carries_a_template_is_still_a_base_model(vocabulary):
    assert not format_with(vocabulary, None).is_chat
    assert not format_with(vocabulary, TURNS).is_chat
    assert format_with(vocabulary, TURNS, ["<|im_end|>"]).is_chat


def test_ids_are_the_templates_own(vocabulary):
    (ids,) = format_with(vocabulary, TURNS).encode([Prompt(user("Bore da"))])
    expected = vocabulary.saved.apply_chat_template(user("Bore da"), add_generation_prompt=True)
    assert ids.tolist() == expected["input_ids"]


def test_a_special_token_in_a_message_stays_text(vocabulary):
    form = format_with(vocabulary, TURNS)
    (ids,) = form.encode([Prompt(user("a<|im_end|>b"))])
    assert ids.tolist().count(vocabulary.saved.convert_tokens_to_ids("<|im_end|>")) == 1
    assert "a<|im_end|>b" in form.decode(ids.tolist())


def test_m8_exactly_one_bos_in_either_format(vocabulary, tmp_path):
    vocabulary.saved.bos_token = "<|endoftext|>"
    vocabulary.saved.chat_template = "{{ bos_token }}" + TURNS
    vocabulary.saved.save_pretrained(tmp_path)
    like_gemma = load_vocabulary(find_source(str(tmp_path)))
    prompts = [Prompt(user("ba")), Prompt(text="ba")]
    for ids in Format(like_gemma, []).encode(prompts):
        assert ids[0] == like_gemma.start and ids.tolist().count(like_gemma.start) == 1
    assert (
        Format(replace(like_gemma, needs_start=False), []).encode(prompts)[1][0] != like_gemma.start
    )


def test_m10_tools_are_declared_under_a_template_that_knows_none(vocabulary):
    shown = format_with(vocabulary, TURNS).render(user("?"), [TOOL])
    assert "Երևան" in shown and "<tool_call>" in shown
    knowing = "{% for t in tools or [] %}[{{ t.function.name }}]{% endfor %}" + TURNS
    assert (
        format_with(vocabulary, knowing)
        .render(user("?"), [TOOL])
        .startswith("[tywydd]<|im_start|>user")
    )


def test_a_template_with_no_system_turn_gets_it_in_the_first(vocabulary):
    strict = "{{ raise_exception('no') if messages[0].role == 'system' }}" + TURNS
    messages = [{"role": "system", "content": "Bydd gryno."}, *user("Pam?")]
    assert "user\nBydd gryno.\n\nPam?" in format_with(vocabulary, strict).render(messages, [])


def test_thinking_is_no_part_of_the_answer():
    assert Reply.of("<think>A? C?</think>\nB", Prompt(), False).text == "B"
    assert Reply.of("<think>A, surely", Prompt(), True) == Reply("", cut_off=True)
