"""Recovery of the reply cache after its file is damaged."""

import json
import shutil
from contextlib import closing
from random import Random

import pytest
from kit import write_jsonl

import endonym
from endonym import Eval, UserError
from endonym.pipeline.cache import Cache

VALUES = {f"key {n}": {"text": f"reply {n} " * (900 if n % 50 == 0 else 9)} for n in range(300)}
PAGE = 4096


@pytest.fixture
def path(tmp_path):
    with closing(Cache(tmp_path / "replies.sqlite")) as cache:
        for key, value in VALUES.items():
            cache.put(key, value)
    return tmp_path / "replies.sqlite"


def surviving_keys(path):
    with closing(Cache(path)) as cache:
        loaded = {key: value for key in VALUES if (value := cache.get(key)) is not None}
        cache.put("new", 1)
        assert cache.get("new") == 1
    assert loaded == {key: VALUES[key] for key in loaded}
    return loaded.keys()


DAMAGE = {
    "cut at a page": lambda data: data[: 12 * PAGE],
    "cut inside a page": lambda data: data[:-1000],
    "no header": lambda data: bytes(200) + data[200:],
    "no root pages": lambda data: data[:PAGE] + bytes(2 * PAGE) + data[3 * PAGE :],
    "no known format": lambda data: data[:18] + b"\x09" + data[19:],
    "no readable schema": lambda data: data.replace(b"value BLOB", b"v\xfflue BLOB"),
    "noise": lambda data: Random(0).randbytes(len(data)),
    "a changed letter": lambda data: data.replace(b"reply 7 reply", b"reply 8 reply", 1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_every_intact_value_survives_damage_and_none_is_wrong(damage, path):
    path.write_bytes(data := DAMAGE[damage](path.read_bytes()))
    stored = {key: key + json.dumps(v, separators=(",", ":")) for key, v in VALUES.items()}
    intact = {key for key, row in stored.items() if row.encode() in data}
    assert surviving_keys(path) >= intact
    if damage.startswith("no "):
        assert len(surviving_keys(path)) == len(VALUES)  # those on overflow pages too


def test_values_in_the_log_of_a_killed_run_survive_an_emptied_file(tmp_path):
    with closing(Cache(tmp_path / "a")) as cache:
        cache.put("key 1", VALUES["key 1"])
        shutil.copy(tmp_path / "a-wal", tmp_path / "b-wal")
    (tmp_path / "b").touch()
    assert list(surviving_keys(tmp_path / "b")) == ["key 1"]


@pytest.fixture
def evaluate(server, tmp_path):
    task = write_jsonl(tmp_path / "q.jsonl", [{"prompt": f"w{n}", "answer": "x"} for n in range(6)])
    return lambda **options: endonym.run(
        Eval(model=server.url, task=task, **options), tmp_path / "out"
    )


def test_usage_is_recovered_when_its_entry_is_damaged(evaluate, tmp_path):
    priced = {"price": (0, 2e5), "max_tokens": 5}  # so that a reply costs 1
    evaluate(**priced)
    (path,) = tmp_path.rglob("replies.sqlite")
    path.write_bytes(path.read_bytes().replace(b'used{"requests"', b"used" + bytes(11)))
    with pytest.raises(UserError, match="of which 6 is spent"):
        evaluate(system="Be kind.", budget=6.5, **priced)
