"""Against a stand-in for the Hub on this machine."""

import base64
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import RepoCard
from kit import command, prose, sentences

from endonym import Compare, Decontaminate, Dedup, Eval, Ingest, Merge, Report, Sample, UserError
from endonym.pipeline.folder import write_manifest
from endonym.pipeline.lineage import Entry
from endonym.release.provenance import languages_in
from endonym.release.publish import draft


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.split("/", 3)[3].partition("?")[0]
        self.send({"id": name, "private": self.server.repositories[name]})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "/commit/" in self.path:
            sent = [
                line["value"]
                for line in map(json.loads, body.splitlines())
                if line["key"] == "file"
            ]
            self.server.files |= {one["path"]: base64.b64decode(one["content"]) for one in sent}
            return self.send({"commitUrl": f"{self.server.url}/a/b/commit/1", "commitOid": "1"})
        asked = json.loads(body)
        if self.path.endswith("repos/create"):
            name = f"{asked['organization']}/{asked['name']}"
            is_private = asked.get("private") or asked.get("visibility") == "private"
            self.server.repositories.setdefault(name, is_private)
            kind = "datasets/" * (asked.get("type") == "dataset")
            return self.send({"url": f"{self.server.url}/{kind}{name}"})
        plain = {"uploadMode": "regular", "shouldIgnore": False}
        return self.send(
            {"files": [{"path": one["path"], **plain} for one in asked.get("files", ())]}
        )

    def send(self, value):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body := json.dumps(value).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.url, server.repositories, server.files = (
            f"http://127.0.0.1:{server.server_port}",
            {},
            {},
        )
        env = os.environ | {
            "HF_ENDPOINT": server.url,
            "HF_TOKEN": "made-up",
            "HF_HUB_DISABLE_XET": "1",
        }
        server.publish = lambda *line: command("publish", *line, env=env)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_model_goes_up_in_private_with_a_card_from_its_manifests(
    hub, do, chatty, roomy, held_out
):
    merged = do(Merge, chatty, check="never")
    compared = do(
        Compare, tuple(do(Eval, one, task=held_out, workers=1) for one in (roomy, merged))
    )
    done = hub.publish(merged.path, "--repo", "sian/mali", "--scores", compared.path)
    assert (done.stdout.strip(), hub.repositories) == (
        f"{hub.url}/sian/mali",
        {"sian/mali": True},
    ), done.stderr
    assert hub.files["model.safetensors"] == (merged / "model.safetensors").read_bytes()
    assert not any(
        str(merged.path.parents[1]).encode() in content for content in hub.files.values()
    )
    card = RepoCard(hub.files["README.md"].decode())
    assert card.data.license == "other" and "manifest.json" not in hub.files
    for said in (
        "same terms",
        "CC-BY-SA-4.0",
        "no safety tuning",
        "No data was checked",
        "name = Mali",
        "95%",
    ):
        assert said in card.text
    assert compared.manifest.warnings[0] in card.text
    with pytest.raises(UserError, match="Merge it first"):
        draft(chatty, "sian/mali")


def test_a_corpus_goes_without_its_rejects_and_never_into_a_public_place_unasked(hub, do):
    clean = do(Decontaminate, [prose(1), sentences(2)], against=[prose(1)])
    hub.repositories["sian/open"] = False
    assert (
        "exists and is public" in hub.publish(clean.path, "--repo", "sian/open").stderr
        and not hub.files
    )
    assert not hub.publish(clean.path, "--repo", "sian/open", "--public").returncode
    assert sorted(hub.files) == ["README.md", "data/00000.parquet"]
    card = RepoCard(hub.files["README.md"].decode())
    assert card.data.configs[0]["data_files"] == [{"split": "train", "path": "data/*.parquet"}]
    assert "was checked against rows" in card.text


def test_a_corpus_that_only_set_a_size_is_not_on_the_card(do):
    own, other = (do(Ingest, [prose(1), prose(2)], language=code) for code in ("cym", "gle"))
    card = RepoCard(draft(do(Sample, own, like=other), "sian/some")[0])
    assert card.data.language == ["cy"] and other.path.name not in card.text


def test_text_that_only_served_to_find_copies_is_no_benchmark(do):
    unique = do(Dedup, [prose(1), prose(2)], against=[prose(1)])
    assert "No data was checked against any benchmark" in draft(unique, "sian/some")[0]


def test_a_rehearsal_is_english(roomy):
    rehearsed = Entry("rehearsed", roomy.manifest.model_copy(update={"kind": "rehearse"}), [])
    assert languages_in([rehearsed]) == ["eng"]


def test_the_scores_of_a_studys_runs_are_not_the_models(do, roomy, held_out):
    study = do(Report, do(Eval, roomy, task=held_out))  # a stand-in, which trains nothing
    study.manifest.kind, study.manifest.inputs[0].field = "study arms", "runs"
    write_manifest(study.manifest, study.path)
    assert "It has not been scored." in draft(roomy, "sian/mali", [study])[0]
