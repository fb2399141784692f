"""Choose the `ChatClient` for a teacher. Steps that generate data get their clients here."""

from endonym.client.base import ChatClient
from endonym.client.openai_client import OpenAIClient
from endonym.client.settings import ServerAddress


def connect(address: ServerAddress, key_variable: str | None) -> ChatClient:
    """Return a client for the model at `address`, or raise `UserError` if it cannot be reached."""
    return OpenAIClient(address, key_variable)
