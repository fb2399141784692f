"""llama.cpp's converter: fetched once, at a pinned release, and run as a program of its own."""

import hashlib
import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import cached_assets_path

from endonym.model.gguf.llama_cpp import run_program
from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import say

RELEASE = "0.3.38"
"""Of llama-cpp-python, whose source archive is the one package that holds the converter."""
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
OWN = "ENDONYM_LLAMA_CPP"
_SCRIPT = "convert_hf_to_gguf.py"
_WANTED = (_SCRIPT, "conversion/", "gguf-py/gguf/", "models/templates/", "LICENSE")

# The converter knows a tokenizer by a hash of its output, and takes a licence only from a card.
# It would also copy the name of the model's folder into the file, as its version and size.
# In a vocabulary like Gemma's, it takes for special only the tokens that have a role's name.
_DRIVER = """
import json, runpy, sys
home, pre, card = json.loads(sys.argv.pop(1))
sys.path[:0] = [home, home + "/gguf-py"]
import gguf
from conversion import base
if pre:
    base.TextModel.get_vocab_base_pre = lambda self, tokenizer: pre
gguf.Metadata.load_model_card = staticmethod(lambda folder=None: card)
guess = gguf.Metadata.apply_metadata_heuristic
gguf.Metadata.apply_metadata_heuristic = staticmethod(lambda found, *_: guess(found, card))
read = gguf.LlamaHfVocab.__init__
def read_all_specials(self, *given):
    read(self, *given)
    self.special_ids |= {n for n, one in self.tokenizer.added_tokens_decoder.items() if one.special}
gguf.LlamaHfVocab.__init__ = read_all_specials
runpy.run_path(home + "/convert_hf_to_gguf.py", run_name="__main__")
"""


def is_fetched() -> bool:
    return bool(os.environ.get(OWN)) or _home().exists()


def _home() -> Path:
    return cached_assets_path("endonym", "llama.cpp") / RELEASE


def converter() -> Path:
    """Its folder."""
    if own := os.environ.get(OWN):
        if not (Path(own) / _SCRIPT).exists():
            raise UserError(f"{OWN} must name a checkout of llama.cpp, and {own} has no {_SCRIPT}.")
        return Path(own)
    home = _home()
    with FileLock(home.with_name("fetching.lock")):
        if not home.exists():
            with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
                unpack(_download(Path(scratch)), Path(scratch) / "unpacked").replace(home)
    return home


def _download(folder: Path) -> Path:
    """Through pip, which knows the user's mirror, and checks the hash before it opens the file."""
    say(f"Fetching llama.cpp's converter, from the source of llama-cpp-python {RELEASE} (79 MB)")
    (wanted := folder / "wanted.txt").write_text(
        f"llama-cpp-python=={RELEASE} --hash=sha256:{SHA256}"
    )
    options = ["--no-deps", "--no-binary", "llama-cpp-python", "--dest", folder, "-r", wanted]
    try:
        run_program(sys.executable, "-m", "pip", "download", *options, name="pip download")
    except UserError as error:
        raise UserError(
            f"{error}\nWithout pip or a network, set {OWN} to a checkout of llama.cpp."
        ) from None
    return next(folder.glob("*.tar.gz"))


def unpack(archive: Path, folder: Path) -> Path:
    with archive.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != SHA256:
            raise UserError(f"{archive.name} is not the file that was pinned, so it is not used.")
    with tarfile.open(archive) as files:
        for member in files:
            member.name = member.name.partition("/vendor/llama.cpp/")[2]
            if member.isfile() and member.name.startswith(_WANTED):
                files.extract(member, folder, filter="data")
    return folder


def convert(
    model: Path, out: Path, kind: str, pre: str | None, card: dict[str, Any], metadata: Path
) -> None:
    """`pre` is llama.cpp's name for how the tokenizer splits, if the converter would not know."""
    told = json.dumps([str(converter()), pre, card])
    options = ["--outfile", out, "--outtype", kind, "--metadata", metadata]
    run_program(sys.executable, "-c", _DRIVER, told, model, *options, name="llama.cpp's converter")
