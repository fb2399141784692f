"""Plant canary strings in every field and free-text setting, and check that none is published."""

import io
import json
import os
import re

import pyarrow.parquet as pq
from kit import command, prose, sentences, write_jsonl
from release.test_publish import hub  # noqa: F401

KEY = "Zq7mK2vX9pL4wR8tB3nY6cD1"
PHONES = {"text": "9841230001", "id": "9841230002", "number": "9841230003", "kept": "9841230004"}
RECIPE = """
[steps.text]
use = "ingest"
corpus = ["../zzfolder/raw.jsonl", "../zzfolder/notes/unnamed.jsonl"]
language = "npi"
source = "zzcontact-setting@example.org"
license = "CC-BY-4.0, ask zzcontact-terms@example.org"
[steps.unique]
use = "dedup"
corpus = "@text"
[steps.allowed]
use = "remove"
corpus = "@unique"
url = ["zzremoved-typed.example"]
lists = ["../zzfolder/zzremoved-requests.txt"]
[steps.open]
use = "gate"
corpus = "@allowed"
[steps.cleaned]
use = "clean"
corpus = "@open"
byline = ["Zzhidden"]
[steps.again]
use = "dedup"
corpus = "@cleaned"
against = ["../zzfolder/older.jsonl"]
[steps.masked]
use = "redact"
corpus = "@again"
[steps.audit]
use = "audit"
corpus = "@masked"
title = {title}
[steps.written]
use = "write passages"
corpus = "@masked"
language = "eng"
kinds = ["replay"]
count = 4
endpoint = {url}
model = "/srv/zzfolder/big-teacher"
judges = [{judge}]
key_variable = "TEACHER"
[steps.tokens]
use = "tokenizer train"
corpus = "@masked"
vocab_size = 400
[steps.model]
use = "train"
corpus = "@masked"
tokenizer = "@tokens"
validation = ["../zzfolder/cy/held.jsonl", "../zzfolder/zzfolder/held.jsonl"]
size = "40k"
context = 1024
batch_tokens = 1024
tokens = 2048
dtype = "float32"
workers = 1
[steps.tuned]
use = "sft"
conversations = "@written"
base = "@model"
name = "Mali"
system = {system}
epochs = 1
dtype = "float32"
workers = 1
[steps.merged]
use = "merge"
models = "@tuned"
check = "never"
workers = 1
[steps.scores]
use = "eval"
model = "@merged"
task = ["../zzfolder/cy/held.jsonl", "../zzfolder/zzfolder/held.jsonl"]
workers = 1
[steps.served]
use = "eval"
model = {judge}
task = ["exact:eng:../zzfolder/zzcontact-task@example.org.jsonl"]
system = "Zzhidden: answer briefly."
key_variable = "TEACHER"
[steps.report]
use = "report"
artifacts = ["@audit", "@scores", "@served"]
title = {title}
"""


def english(number):
    words = "bridge river market school farm harbour garden library".split()  # noqa: SIM905
    sentence = f"The {words[number % 8]} of the town is open to all the people who live near to it."
    return f"{sentence} {sentences(number, 2).replace('â', 'a')} We go there when the day is fine."


def write_canaries(folder):
    """Write the recipe's input files, with canaries in them."""
    private = {
        "text": f"{english(50)} Write to zzcontact-text@example.org or ring {PHONES['kept']}.",
        "id": "zzcontact-id@example.org",
        "url": "https://fine.example/?to=zzcontact-url%40example.org",
        "source": "zzcontact-source@example.org",
        "license": "CC0, ask zzcontact-licence@example.org",
        "zzcontact-key@example.org": {"to": ["zzcontact-nested@example.org"]},
        "sender": int(PHONES["number"]),
        "path": str(folder / "original.txt"),
        "note": KEY,
    }
    older = [
        {"text": f"{prose(1)[:180]} zzcontact-cut@example.org {prose(2)}"},
        {"text": f"Please ring {PHONES['text']} about {folder}/a.txt", "id": PHONES["id"]},
    ]
    withdrawn = [
        {"text": f"zzremoved {prose(n)}", "id": f"zzremoved{n}", **fields}
        for n, fields in enumerate(
            [
                {"url": "https://zzremoved-typed.example/a", "source": "zzremoved-typed.example"},
                {"url": "https://zzremoved-listed.example/a", "source": "zzremoved-author"},
                {"license": "CC-BY-NC-4.0"},
            ],
            10,
        )
    ]
    signed = {"text": f"{english(51)}\nZzhidden Sian Jones\n{english(52)}"}
    unread = {"url": "https://zzremoved-typed.example/b", "summary": "zzremoved"}
    write_jsonl(folder / "raw.jsonl", [private, *older, *withdrawn * 2, signed, unread])
    write_jsonl(folder / "notes/unnamed.jsonl", [{"text": english(n)} for n in range(30)])
    write_jsonl(folder / "older.jsonl", older)
    for number, name in enumerate(("cy", "zzfolder")):
        write_jsonl(folder / name / "held.jsonl", [sentences(100 + number), sentences(200)])
    prompts = ["Who is zzcontact-prompt@example.org?", "Who is the owner of the key?"]
    questions = [{"prompt": prompt, "answer": "Nobody"} for prompt in prompts]
    write_jsonl(folder / "zzcontact-task@example.org.jsonl", questions)
    (folder / "zzremoved-requests.txt").write_text("zzremoved-listed.example\nzzremoved.example\n")


def readable(name, content):
    """Return a file's content as text that can be searched."""
    if name.endswith(".parquet"):
        return str(pq.read_table(io.BytesIO(content)).to_pylist())
    return content.decode(errors="ignore").replace("\\", "")


def test_no_canary_appears_in_reports_or_uploads(tmp_path, server, hub):  # noqa: F811
    def respond(request):
        if request["messages"][0]["content"].startswith("You check"):
            is_nonsense = any(word in str(request) for word in ("Zzkt", "two apples"))
            return f"Verdict: {'FAIL' if is_nonsense else 'PASS'}"
        if "Who is" in (prompt := request["messages"][-1]["content"]):
            return f"It is zzcontact-reply@example.org. {KEY[:-4] * ('key' in prompt)}"
        return f"Yes, it is a place that is open to all of us. {english(len(server.requests))}"

    server.respond, server.models = respond, [{"id": "/srv/zzfolder/big-teacher"}]
    write_canaries(folder := tmp_path / "zzfolder")
    details = f"zzcontact-title@example.org +44 7700 900123 {folder}/notes"
    settings = {"url": server.url, "judge": f"{server.url}#/srv/zzfolder/big-teacher"}
    settings |= {"title": f"Made by {details}", "system": f"Be Mali. Ask {details}"}
    quoted = {name: json.dumps(value) for name, value in settings.items()}
    (recipe := folder / "recipe.toml").write_text(RECIPE.format(**quoted), "utf-8")

    out = folder / "run"
    runs = [command("run", recipe, "--out", out, env=os.environ | {"TEACHER": KEY, "MY_KEY": KEY})]
    assert not runs[0].returncode, runs[0].stderr
    shared = {
        name: readable(name, (out / name).read_bytes())
        for name in ("report/report.html", "audit/datasheet.md")
    }
    hub.env["MY_KEY"] = KEY
    for name in ("masked", "written", "merged"):
        hub.files.clear()
        scores = ["--scores", out / "scores", out / "served"] * (name == "merged")
        runs.append(hub.publish(out / name, "--repo", f"sian/{name}", *scores))
        assert not runs[-1].returncode, runs[-1].stderr
        shared |= {f"{name}/{file}": readable(file, sent) for file, sent in hub.files.items()}

    private = ["zzcontact", "900123", *PHONES.values(), KEY[:8], KEY[8:16]]
    local = ["zzfolder", "zzremoved", "zzhidden", "Sian Jones", str(tmp_path), "127.0.0.1"]

    def find_markers(markers, text):
        return re.findall(rf"(?i).{{0,60}}(?:{'|'.join(map(re.escape, markers))}).{{0,40}}", text)

    leaks = {name: find_markers(private + local, text) for name, text in shared.items()}
    leaks["terminal"] = find_markers(private, "".join(run.stdout + run.stderr for run in runs))
    assert not {name: matches for name, matches in leaks.items() if matches}

    assert {"masked/data/00000.parquet", "written/data.jsonl", "merged/config.json"} < set(shared)
    assert not [name for name in shared if re.search("rejected|cut/|manifest|logs|sqlite", name)]
    assert "Please ring [phone] about a.txt" in shared["report/report.html"]
    assert "Be Mali. Ask [email] [phone] [path]" in shared["merged/chat_template.jinja"]
    assert "big-teacher" in shared["merged/README.md"]
