"""Chat templates: special tokens, BOS, tools and system prompts."""

from dataclasses import replace

import pytest

from endonym.data.conversations import Prompt, Reply
from endonym.model.chat.renderer import ChatRenderer
from endonym.model.load import load_tokenizer
from endonym.pipeline.sources import find_source

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOOL = {"name": "tywydd", "description": "Երևան", "parameters": {}}


@pytest.fixture
def bundle(tokenizer):
    return load_tokenizer(find_source(str(tokenizer.path)))


def renderer_with(bundle, template, stop_tokens=()):
    bundle.hf.chat_template = template
    return ChatRenderer(bundle, [bundle.hf.convert_tokens_to_ids(token) for token in stop_tokens])


def user(text):
    return [{"role": "user", "content": text}]


def test_a_base_model_that_carries_a_template_is_still_a_base_model(bundle):
    assert not renderer_with(bundle, None).is_chat
    assert not renderer_with(bundle, CHATML).is_chat
    assert renderer_with(bundle, CHATML, ["<|im_end|>"]).is_chat


def test_ids_match_transformers_apply_chat_template(bundle):
    (ids,) = renderer_with(bundle, CHATML).encode([Prompt(user("Bore da"))])
    expected = bundle.hf.apply_chat_template(user("Bore da"), add_generation_prompt=True)
    assert ids.tolist() == expected["input_ids"]


def test_a_special_token_in_a_message_stays_text(bundle):
    renderer = renderer_with(bundle, CHATML)
    (ids,) = renderer.encode([Prompt(user("a<|im_end|>b"))])
    assert ids.tolist().count(bundle.hf.convert_tokens_to_ids("<|im_end|>")) == 1
    assert "a<|im_end|>b" in renderer.decode(ids.tolist())


def test_chat_and_text_prompts_get_exactly_one_bos(bundle, tmp_path):
    bundle.hf.bos_token = "<|endoftext|>"
    bundle.hf.chat_template = "{{ bos_token }}" + CHATML
    bundle.hf.save_pretrained(tmp_path)
    like_gemma = load_tokenizer(find_source(str(tmp_path)))
    prompts = [Prompt(user("ba")), Prompt(text="ba")]
    for ids in ChatRenderer(like_gemma, []).encode(prompts):
        assert ids[0] == like_gemma.bos_id and ids.tolist().count(like_gemma.bos_id) == 1
    assert (
        ChatRenderer(replace(like_gemma, needs_bos=False), []).encode(prompts)[1][0]
        != like_gemma.bos_id
    )


def test_tool_definitions_are_rendered_with_or_without_template_support(bundle):
    prompt = renderer_with(bundle, CHATML).render(user("?"), [TOOL])
    assert "Երևան" in prompt and "<tool_call>" in prompt
    with_tools = "{% for t in tools or [] %}[{{ t.function.name }}]{% endfor %}" + CHATML
    assert (
        renderer_with(bundle, with_tools)
        .render(user("?"), [TOOL])
        .startswith("[tywydd]<|im_start|>user")
    )


def test_system_prompt_joins_the_first_message_if_the_template_rejects_it(bundle):
    no_system = "{{ raise_exception('no') if messages[0].role == 'system' }}" + CHATML
    messages = [{"role": "system", "content": "Bydd gryno."}, *user("Pam?")]
    assert "user\nBydd gryno.\n\nPam?" in renderer_with(bundle, no_system).render(messages, [])


def test_thinking_is_stripped_from_a_reply():
    assert Reply.from_text("<think>A? C?</think>\nB", Prompt(), False).text == "B"
    assert Reply.from_text("<think>A, surely", Prompt(), True) == Reply("", cut_off=True)
