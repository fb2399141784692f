"""What a forecast knows of a model: its sizes, and how it cuts text into tokens."""

from dataclasses import dataclass, replace

from tokenizers import Tokenizer

from endonym.model.chat.renderer import Format
from endonym.model.gguf.llama_cpp import gguf_in
from endonym.model.load import context_of, ends_in, is_extended, load_config, load_vocabulary
from endonym.pipeline.sources import Source
from endonym.plan.context import Outlook
from endonym.plan.text_stats import Text
from endonym.text.tokens import encode
from endonym.train.engine.init_model import empty_from
from endonym.train.engine.memory import Sizes, sizes_of

_USUAL_TOKEN, _USUAL_WORD = 4, 8  # bytes, of text that has not been seen


@dataclass(frozen=True)
class Model:
    """Or a tokenizer, which has no sizes."""

    sizes: Sizes | None
    entries: int
    tokenizer: Tokenizer | None = None
    learned: int = 0
    """Entries that are yet to be learned from the language."""
    context: int | None = None
    is_chat: bool = False
    is_extended: bool = False
    """Whether it has new tokens, and has not been trained since."""

    @classmethod
    def of(cls, source: Source) -> "Model":
        vocabulary = load_vocabulary(source)
        found = cls(None, vocabulary.plain.get_vocab_size(), vocabulary.plain)
        if source.on_hub or gguf_in(source) or _is_model(source):
            model = empty_from(load_config(source))
            return replace(
                found,
                sizes=sizes_of(model),
                context=context_of(model),
                is_chat=Format(vocabulary, ends_in(source)).is_chat,
                is_extended=is_extended(source),
            )
        return found

    def tokens_in(self, text: Text) -> float:
        """A new vocabulary needs about two tokens a word at 8,192 entries, and fewer with more."""
        size = sum(len(passage.encode()) for passage in text.sample)
        each = [1 / _USUAL_TOKEN] if not self.learned and not (self.tokenizer and size) else []
        if self.tokenizer and size:
            each.append(len(encode(self.tokenizer, text.sample).values) / size)
        if self.learned:
            words = sum(len(t.split()) for t in text.sample) / size if size else 1 / _USUAL_WORD
            each.append(min(1, max(words, 0.05) * 1.95 * (8192 / self.learned) ** 0.2))
        return text.bytes * min(each)


def model_at(path: str, outlook: Outlook) -> Model:
    found: Model = outlook.look(path, "model", Model.of)
    return found


def _is_model(source: Source) -> bool:
    return any((source.path / name).exists() for name in ("config.json", "adapter_config.json"))
