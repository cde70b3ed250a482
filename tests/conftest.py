import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.making import split_folders, train_tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIMM_SATTN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Three classes, with train, val and test folders."""
    return split_folders(tmp_path_factory.mktemp("sets") / "colours")


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    """A finished run of a tiny Streamlined ResNet on `data`. Tests leave it unchanged."""
    return train_tiny(data, tmp_path_factory.mktemp("runs") / "run", {"epochs": 8})


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """Unpacks one of the real samples by name."""
    folder = os.environ.get("TIMM_SATTN_SAMPLES")
    if not folder:
        pytest.skip("TIMM_SATTN_SAMPLES does not name a folder of real samples")
    root = tmp_path_factory.mktemp("samples")

    def unpack(name):
        if not (root / name).exists():
            with tarfile.open(Path(folder) / f"{name}.tar.gz") as archive:
                archive.extractall(root / name, filter="data")
        return next((root / name).iterdir())

    return unpack
