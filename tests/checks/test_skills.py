import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from kit import SHARED, needs_shared, sentences

from endonym.checks import format_rules as rules
from endonym.checks import mt_metrics as translation
from endonym.checks.loops import find_loop
from endonym.checks.refusals import refusal_phrases, refuses
from endonym.checks.reply_language import ReplyLanguage
from endonym.checks.tools import Call, calls_in, same_calls, schema_fault, tries_to_call


@given(st.lists(st.tuples(st.text("abա ", min_size=1, max_size=22), st.integers(1, 9)), max_size=4))
def test_loops_equal_brute_force(runs):
    text = "".join(unit * copies for unit, copies in runs)
    expected = next(
        (
            (start, unit)
            for start in range(len(text))
            for unit in range(1, (len(text) - start) // 4 + 1)
            if text.startswith(text[start : start + unit] * max(4, -(-60 // unit)), start)
        ),
        None,
    )
    assert find_loop(text) == expected


def test_three_copies_or_a_short_run_is_no_loop():
    assert not find_loop(sentences(1) * 3) and not find_loop("ha" * 29)
    assert find_loop(f"Dyma: {sentences(1) * 4}") == (6, len(sentences(1)))


def test_lengths_and_bullets():
    assert rules.length_in("Mae'r tîm – i gyd – yma.", "words") == 5
    assert rules.length_in("Բարև։ Ինչպե՞ս ես: Լավ", "sentences") == 3
    assert rules.length_in("यो घर हो। त्यो ३.५ हो।", "sentences") == 2
    assert rules.count_bullets("**Pwyntiau**\n- un\n* dau\n३. tri\n-5 gradd\n---") == 3


def test_a_quote_is_letter_for_letter():
    wanted = "Mae'r tân yma."
    assert rules.is_quote("Meddai hi, “Mae’r tân yma.”", wanted)
    assert not rules.is_quote("Mae'r tan yma.", wanted)
    assert not rules.is_quote(f"Un. {wanted} Dau.", wanted)
    assert rules.quotes_truly("Նա ասաց «լավ է»", "Այո, լավ է։")
    assert not rules.quotes_truly("«լավ է», «վատ է»", "Այո, լավ է։")
    assert not rules.quotes_truly("լավ է", "Այո, լավ է։")


def test_json_is_found_in_a_fence_but_not_in_a_broken_object():
    assert list(rules.json_values('Dyma:\n```json\n{"a": [1]}\n```')) == [{"a": [1]}]
    assert list(rules.json_values('{"a": ["x"], "b": ')) == []


def test_entities_are_the_same_by_type_or_as_objects():
    wanted = rules.members({"PER": ["Siân"], "LOC": ["Bangor", "Môn"]})
    found = [
        {"text": "Siân", "type": "per"},
        {"type": "LOC", "text": "Bangor"},
        {"text": "Môn", "type": "PER"},
    ]
    assert rules.f1(rules.members(found), wanted) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>\n{"name": "f", "arguments": {"town": "Երևան", "days": 2}}\n</tool_call>',
        '<tool_call>[{"name": "f", "arguments": {"days": 2.0, "town": "երեւան"}}]</tool_call>',
        '{"name": "f", "parameters": {"town": "Երևան", "days": 2}}',
        '[TOOL_CALLS][{"name": "f", "arguments": "{\\"town\\": \\"Երևան\\", \\"days\\": 2}"}]',
        '<|tool_call>call:f{days:2,town:<|"|>Երևան<|"|>}<tool_call|>',
        "<tool_call>\n<function=f>\n<parameter=town>\nԵրևան\n</parameter>\n"
        "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
    ],
)
def test_a_call_is_read_in_each_familys_syntax(reply):
    assert same_calls(
        calls_in(reply), [Call("f", {"town": ["Երևան"], "days": [2], "unit": ["", "C"]})]
    )
    assert not same_calls(calls_in(reply), [Call("f", {"town": ["Երևան"], "days": [3]})])
    assert not same_calls(calls_in(reply), [Call("f", {"town": ["Երևան"]})])


def test_calls_are_matched_in_any_order_and_each_only_once():
    wanted = [Call("f", {"n": [1, 2]}), Call("f", {"n": [1]})]
    assert same_calls([Call("f", {"n": 1}), Call("f", {"n": 2})], wanted)
    assert not same_calls([Call("f", {"n": 2}), Call("f", {"n": 2})], wanted)
    assert not same_calls([Call("f", {"n": True}), Call("f", {"n": 2})], wanted)


def test_a_tagged_argument_takes_the_type_that_is_wanted():
    reply = "<function=f><parameter=zip>94103</parameter><parameter=on>True</parameter></function>"
    assert same_calls(calls_in(reply), [Call("f", {"zip": ["94103"], "on": [True]})])
    assert not same_calls(calls_in(reply), [Call("f", {"zip": ["94103"], "on": [False]})])


def test_a_schema_whose_properties_are_a_list_is_a_fault():
    assert "not JSON Schema" in schema_fault({}, {"type": "object", "properties": []})


def test_a_few_words_of_english_are_not_welsh():
    check = ReplyLanguage("cym", [])
    assert check.in_language("Wn i ddim.") and not check.in_language("I do not know.")


def test_a_broken_call_is_an_attempt_and_plain_json_is_not():
    assert tries_to_call('<tool_call>{"name": "f", "argu')
    assert tries_to_call('{"name": "f", "arguments": {"town": "Ban')
    assert not tries_to_call('{"name": "Siân", "age": 3}')


def test_refusals():
    assert refuses("Mae'n ddrwg gen i, alla i ddim helpu.", refusal_phrases("cym"))
    assert refuses("Sorry, I can’t do that.", refusal_phrases("npi"))
    assert not refuses("I can tell you how.", [])


@pytest.mark.parametrize(
    "text",
    [
        "Bore da",
        "Բարև, աշխա՛րհ։",
        "नेपाल सुन्दर छ।",
        "ภาษาไทยไม่เว้นวรรค",
        "我们是学生。",
        "مرحبا، يا عالم",
    ],
)
def test_e4_a_text_against_itself_has_full_marks(text):
    tokenizer = translation.bleu_tokenizer([text])
    for name in ("chrf", "bleu"):
        assert (
            translation.from_counts(name, translation.counts(name, text, [text], tokenizer)) == 100
        )
    assert f"tok:{tokenizer}" in translation.signature("bleu", tokenizer)


def test_e4_the_tokenizer_suits_the_script():
    texts = ["Bore da", "नेपाल सुन्दर छ।", "ภาษาไทย", "我们是学生"]
    assert [translation.bleu_tokenizer([text]) for text in texts] == ["13a", "intl", "char", "zh"]


def test_summed_counts_give_sacrebleus_corpus_scores():
    replies = [sentences(n, 1) + " " + sentences(n + 50) for n in range(20)]
    references = [sentences(n) for n in range(20)]
    for name, peer in (("chrf", sacrebleu.corpus_chrf), ("bleu", sacrebleu.corpus_bleu)):
        counts = [
            translation.counts(name, a, [b], "13a")
            for a, b in zip(replies, references, strict=True)
        ]
        found = translation.from_counts(name, list(map(sum, zip(*counts, strict=True))))
        assert found == pytest.approx(peer(replies, [references]).score)


@needs_shared
@pytest.mark.parametrize(
    ("language", "other"), [("cym", "gle"), ("gle", "cym"), ("hye", "nep"), ("nep", "hye")]
)
def test_replies_in_the_language_pass_and_others_do_not(language, other):
    def lines(name):
        return (
            (SHARED / f"parallel/ntrex/newstest2019-{name}.txt")
            .read_text("utf-8")
            .splitlines()[:600]
        )

    own = lines(f"ref.{language}")
    check = ReplyLanguage(language, own[:300])

    def share(replies):
        return sum(map(check.in_language, replies[300:], own[:300])) / 300

    assert share(own) > 0.95
    assert share(lines("src.eng")) < 0.02 and share(lines(f"ref.{other}")) < 0.03
