"""Files from the Hugging Face Hub, at one revision."""

import re
from pathlib import Path

from endonym.pipeline.errors import UserError


def is_hub_name(given: str) -> bool:
    """Whether `given` is `owner/model`, and not a path in a folder that exists here."""
    name = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+", given)
    return name is not None and not Path(name[1]).exists()


def hub_file(repository: str, name: str, revision: str | None = None) -> Path:
    """The cached copy of one file of a model, fetched if need be."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the Hub's client raises many kinds, its HTTP library's too
        cause = str(error).strip().splitlines()[0]
        raise UserError(
            f"{repository} is not a folder here, and the Hugging Face Hub did not give its {name}: "
            f"{cause} Check the name and the network; a gated model needs `hf auth login`."
        ) from None


def hub_config(repository: str) -> Path:
    """A model's current `config.json`. The folder that holds it is named after the revision."""
    return hub_file(repository, "config.json")
