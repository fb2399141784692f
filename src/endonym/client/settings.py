"""How a user names a server, and the limits on asking it."""

import os
import re
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeFloat, model_validator

from endonym.data.conversations import Prompt
from endonym.pipeline.errors import UserError
from endonym.pipeline.privacy import register_secret
from endonym.pipeline.step import Role, Settings

OPENAI = "api.openai.com"
_KEY_IN_NAME = re.compile(r"(?<![\w-])(sk-|gsk_|hf_|xai-|AIza)[\w-]{16,}|(?i:(key|token|secret)=)")
_RECORDED = (
    "a server's address and its model's name are recorded, so they may hold no key or query. "
    "Put the key in an environment variable, and name that with --key-variable."
)


class Address(NamedTuple):
    """`URL#MODEL`. The model's name may be left out if the server has only one."""

    url: str
    host: str
    model: str

    @classmethod
    def of(cls, given: str, named: str | None = None) -> "Address":
        url, _, model = without_key(given).partition("#")
        if "?" in url or "@" in url:  # No message here may repeat the address.
            raise ValueError(_RECORDED)
        try:
            parts = urlsplit(url)
            is_whole = is_address(url) and parts.port != 0
        except ValueError:
            is_whole = False
        if not is_whole or not parts.hostname:
            raise ValueError("write a server as http://HOST:PORT/v1, or as that and then #MODEL.")
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        return cls(f"{parts.scheme}://{parts.netloc}{path}", parts.hostname, named or model)

    def key(self, variable: str | None) -> str:
        """A key goes only to the server that it was named for."""
        variable = variable or ("OPENAI_API_KEY" if self.host == OPENAI else None)
        key = os.environ.get(variable, "").strip() if variable else ""
        if variable and not (key and key.isascii() and key.isprintable()):
            raise UserError(
                f"The environment variable for {self.host}'s key is empty or not a key."
            )
        register_secret(key)
        if len(key) >= 16 and key in f"{self.url}#{self.model}":
            raise UserError(f"The key for {self.host} is in the wrong place: {_RECORDED}")
        return key


def without_key(name: str) -> str:
    """Refuse an address or a model's name that holds what looks like an API key."""
    if _KEY_IN_NAME.search(name):
        raise ValueError(_RECORDED)
    return name


def public_name(model: str) -> str:
    """Without the folders that a local server puts before it."""
    return re.sub(r"^([A-Z]:)?[/\\.~].*[/\\]|.*[/\\](?=.*\.gguf$)", "", model)


def is_address(given: str) -> bool:
    return given.lower().startswith(("http://", "https://"))


def checked_address(given: str) -> str:
    Address.of(given)
    return given


def variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}", name):
        raise ValueError("give the name of an environment variable, such as MY_KEY, not the key.")
    return name


Endpoint = Annotated[str, AfterValidator(checked_address)]
LanguageName = Annotated[str, Field(pattern=r"^[^\n{}]*\w[^\n{}]*$")] | None
ModelName = Annotated[str, AfterValidator(without_key)]
KeyVariable = Annotated[Annotated[str, AfterValidator(variable_name)] | None, Role.RUNTIME]


class Asking(Settings):
    """The fields of a step that may ask a server."""

    key_variable: KeyVariable = None
    """The environment variable that holds the server's API key. Only api.openai.com has a default,
    OPENAI_API_KEY."""
    concurrency: Annotated[int, Field(gt=0, le=1024), Role.RUNTIME] = 8
    """Requests to a server at once."""
    price: Annotated[tuple[NonNegativeFloat, ...], Role.RUNTIME] = ()
    """What a million tokens cost, in the prompt and then in the reply."""
    budget: Annotated[NonNegativeFloat | None, Role.RUNTIME] = None
    """Stop before the cost of all runs into this folder could pass this. Nothing is lost."""

    @model_validator(mode="after")
    def _priced(self) -> Self:
        if len(self.price) not in (0, 2):
            raise ValueError("price is two numbers: for a million tokens in, and a million out.")
        if self.budget is not None and not self.price:
            raise ValueError("a budget needs a price.")
        return self

    def servers(self) -> list[tuple[Address, str | None]]:
        """All who may be asked, each with the variable that holds its key."""
        raise NotImplementedError

    def lacks(self) -> list[str]:
        try:
            for address, variable in self.servers():
                address.key(variable)
        except UserError as error:
            return [str(error)]
        return []

    def typical_prompt(self, address: Address) -> Prompt:
        """A prompt with the parameters that this step sends to a server. Its words are not used."""
        return Prompt([{"role": role, "content": ""} for role in ("system", "user")])

    def check_servers(self) -> list[str]:
        """Send each server one small request, and say what to do about each that fails."""
        if not self.servers():
            return []
        from endonym.client.health_check import check_server

        faults = (
            check_server(address, variable, self.typical_prompt(address))
            for address, variable in dict.fromkeys(self.servers())
        )
        return list(dict.fromkeys(filter(None, faults)))

    def cost(self, tokens_in: float, tokens_out: float) -> float:
        price_in, price_out = self.price
        return (price_in * tokens_in + price_out * tokens_out) / 1e6
