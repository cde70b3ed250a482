import struct

import numpy as np
import pytest

from timm_sattn.data.sources import open_dataset


@pytest.fixture
def mnist(tmp_path, monkeypatch):
    """Flat 'digits' whose grey level tells their class, and whether they are test digits."""
    monkeypatch.setenv("TIMM_SATTN_CACHE", str(tmp_path))
    (raw := tmp_path / "mnist/MNIST/raw").mkdir(parents=True)

    def write(seed):
        for name, level in (("train", 10), ("t10k", 200)):
            labels = np.random.default_rng(seed).permutation(60).astype(np.uint8) % 10
            digits = (level + labels).repeat(28 * 28).tobytes()
            header = struct.pack(">4I", 2051, 60, 28, 28)
            (raw / f"{name}-images-idx3-ubyte").write_bytes(header + digits)
            header = struct.pack(">2I", 2049, 60)
            (raw / f"{name}-labels-idx1-ubyte").write_bytes(header + labels.tobytes())

    return write


@pytest.mark.parametrize(
    ("name", "size", "longest"),
    [
        ("mnist", (28, 28), 1),
        ("mnist-translated", (60, 60), 1),
        ("mnist-cluttered", (60, 60), 1),
        ("mnist-strings", (40, 128), 5),
    ],
)
def test_test_images_come_only_from_test_digits(mnist, name, size, longest):
    copies = []
    for seed in (0, 1):
        mnist(seed)
        dataset = open_dataset(name)
        copies.append([sample.source.tobytes() for sample in dataset.samples])
    assert copies[0] == copies[1]
    assert {len(sample.label) for sample in dataset.train} == {*range(1, longest + 1)}
    for split, samples in dataset.splits.items():
        level = 200 if split == "test" else 10
        for sample in samples:
            found = set(np.unique(sample.source).tolist()) - {0}
            assert sample.source.shape == size
            assert (
                {level + int(digit) for digit in sample.label}
                <= found
                <= {*range(level, level + 10)}
            )
