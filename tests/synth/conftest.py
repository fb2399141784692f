import pytest


@pytest.fixture(autouse=True)
def no_traps(request, monkeypatch):
    """So that tests count only their own items' requests."""
    if "trap" not in request.node.name:
        monkeypatch.setattr("endonym.synth.teacher.TRAPS", ())
