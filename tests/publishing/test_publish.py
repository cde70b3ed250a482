"""The real client, in processes of its own, against a stand-in Hub on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading

import pytest
import timm
import torch

import timm_sattn
from tests.making import command, plain_timm_logits
from tests.publishing.loopback_hub import TOKEN, Hub, Repo
from timm_sattn import SattnError
from timm_sattn.models import catalogue

FILES = {"README.md", "config.json", "model.safetensors"}


@pytest.fixture
def hub(tmp_path):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.env = {
            "HF_ENDPOINT": server.url,
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "home/hub"),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_OFFLINE": "0",
            "NO_PROXY": "127.0.0.1",
        }
        yield server
        server.shutdown()


def test_the_published_card_runs_and_gives_equal_logits(hub, run, data, tmp_path):
    done = command("publish", run.model, "--repo", "alice/colours", env=hub.env)
    assert done.stdout.strip() == f"{hub.url}/alice/colours", done.stderr
    repo = hub.repos["alice/colours"]
    assert (repo.private, repo.commits, set(repo.files)) == (True, 1, FILES)
    timm_sattn.publish(run.model, "alice/colours", dry_run=tmp_path / "dry")
    assert {file.name: file.read_bytes() for file in (tmp_path / "dry").iterdir()} == repo.files

    photo = shutil.copy(data / "test/red/0.png", tmp_path / "photo.jpg")
    [snippet] = re.findall(r"```python\n(.*?)```", repo.files["README.md"].decode(), re.DOTALL)
    assert "hf-hub:alice/colours" in snippet
    script = snippet + "print(model(transform(image)[None]).tolist())"
    fresh = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | hub.env,
        capture_output=True,
        text=True,
        check=True,
    )
    logits = torch.tensor(json.loads(fresh.stdout.splitlines()[1]))
    torch.testing.assert_close(logits, plain_timm_logits(f"local-dir:{run.model}", [photo]))
    assert fresh.stdout.split()[0] == run.labels[logits.argmax()]
    stored = [file.read_bytes() for file in (tmp_path / "home").rglob("*") if file.is_file()]
    assert TOKEN.encode() not in b"".join([*stored, *repo.files.values(), done.stderr.encode()])


def test_a_refusal_shows_the_servers_reason(hub, run):
    hub.refusal = "Private repository storage limit reached"
    assert hub.refusal in command("publish", run.model, "--repo", "alice/a", env=hub.env).stderr


def test_a_public_repository_takes_weights_only_with_public(hub, run):
    repo = hub.repos["alice/old"] = Repo(
        False, {"pytorch_model.bin": b"old", "README.md": b"old", "notes.txt": b""}
    )
    refused = command("publish", run.model, "--repo", "alice/old", env=hub.env)
    assert (refused.returncode, repo.commits, hub.blobs) == (1, 0, {})
    assert "is public" in refused.stderr
    command("publish", run.model, "--repo", "alice/old", "--public", env=hub.env)
    assert (repo.commits, set(repo.files)) == (1, FILES | {"notes.txt"})
    assert b"hf-hub:alice/old" in repo.files["README.md"]


def test_a_private_repository_with_other_files_is_not_made_public(hub, run):
    repo = hub.repos["alice/lab"] = Repo(True, {".gitattributes": b"", "patients.csv": b"secret"})
    refused = command("publish", run.model, "--repo", "alice/lab", "--public", env=hub.env)
    assert (refused.returncode, repo.private, repo.commits) == (1, True, 0)
    assert "everyone: patients.csv." in refused.stderr


def test_a_broken_upload_shows_nothing_and_can_be_repeated(hub, run):
    words, hub.broken = ("publish", run.model, "--repo", "alice/new", "--public"), "commit"
    done, repo = command(*words, env=hub.env), hub.repos["alice/new"]
    assert (done.returncode, repo.private, repo.files) == (1, True, {})
    assert "safe to run the command again" in done.stderr.splitlines()[-1]
    hub.broken = None
    assert command(*words, env=hub.env).returncode == 0
    assert (repo.private, repo.commits, set(repo.files)) == (False, 1, FILES)


@pytest.mark.parametrize(
    ("token", "repo", "cause"),
    [
        ("", "alice/a", "not logged in"),
        ("hf_wrong", "alice/a", "does not accept"),
        (TOKEN, "bob/a", "may not write"),
    ],
)
def test_no_token_and_no_rights(hub, run, token, repo, cause):
    done = command("publish", run.model, "--repo", repo, env=hub.env | {"HF_TOKEN": token})
    [line] = done.stderr.splitlines()
    assert (done.returncode, cause in line, "hf_" in line, hub.repos) == (1, True, False, {})


def test_only_the_model_and_the_users_notes_travel(run, tmp_path):
    folder = shutil.copytree(run.model, tmp_path / "model")
    (folder / "secrets.txt").write_text("private")
    with (folder / "README.md").open("a") as card:
        card.write("## Thanks\n")
    timm_sattn.publish(folder, "alice/a", dry_run=tmp_path / "dry")
    assert {file.name for file in (tmp_path / "dry").iterdir()} == FILES
    assert (tmp_path / "dry/README.md").read_text(encoding="utf-8").endswith("## Thanks\n")
    with pytest.raises(SattnError, match="OWNER/NAME"):
        timm_sattn.publish(folder, "no-owner", dry_run=tmp_path / "other")


def test_the_zoo_is_published_as_full_weights(tmp_path, monkeypatch):
    names = ["cbam_resnet50.ft_aircraft20", "streamlined_resnet50.ft_cifar10"]
    monkeypatch.setattr(catalogue, "ENTRIES", {name: catalogue.ENTRIES[name] for name in names})
    assert timm_sattn.zoo_publish("alice", dry_run=tmp_path) == [
        str(tmp_path / name) for name in names
    ]
    images = torch.randn(1, 3, 64, 64)
    expected = [timm.create_model(name, pretrained=True).eval()(images) for name in names]
    monkeypatch.setattr(catalogue, "ENTRIES", {})
    for name, logits in zip(names, expected, strict=True):
        assert torch.equal(
            timm.create_model(f"local-dir:{tmp_path / name}", pretrained=True).eval()(images),
            logits,
        )
    assert "non-commercial research only" in (tmp_path / names[0] / "README.md").read_text(
        encoding="utf-8"
    )
