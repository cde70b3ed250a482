"""`publish` and `zoo publish`: full weights, config and card, on the Hub."""

import tempfile
from pathlib import Path

from timm_sattn.console import note
from timm_sattn.models import catalogue
from timm_sattn.publishing.hub import check_repo_name, require_token, upload
from timm_sattn.storage.atomic import require_empty
from timm_sattn.storage.card import render_card
from timm_sattn.storage.model_folder import load_model, read_notes, save_model


def publish(
    model: str | Path, repo: str, *, public: bool = False, dry_run: str | Path | None = None
) -> str:
    """Upload a model in one commit, and return its address.

    With `dry_run`, write the same files into that folder instead, and return its path.
    """
    check_repo_name(repo)
    if dry_run is not None:
        folder = Path(dry_run).expanduser()
        require_empty(folder)
        _write(model, repo, folder)
        return str(folder)
    require_token()
    with tempfile.TemporaryDirectory() as scratch:
        _write(model, repo, Path(scratch, "model"))
        return upload(Path(scratch, "model"), repo, public)


def zoo_publish(
    owner: str, *, public: bool = False, dry_run: str | Path | None = None
) -> list[str]:
    """Publish every fine-tuned tag as `owner/NAME`."""
    places = []
    for name in catalogue.ENTRIES:
        note(f"Publishing {name}")
        folder = None if dry_run is None else Path(dry_run, name)
        places.append(publish(name, f"{owner}/{name}", public=public, dry_run=folder))
    return places


def _write(model: str | Path, repo: str, folder: Path) -> None:
    """From the loaded model, so that nothing else travels along, least of all its record."""
    module, config = load_model(model)
    save_model(
        folder, module.state_dict(), config, card=render_card(config, repo) + read_notes(model)
    )
