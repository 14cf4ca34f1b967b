"""What every section is told."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Settings:
    """The options of one run."""

    networks: tuple[Path, ...]
    scratch: Path  # a folder that is removed after the run
    seed: int
    quick: bool
    queries: int  # for each network
    cap: float  # seconds for one bounding problem

    def rng(self, purpose: str) -> np.random.Generator:
        """Return a stream that does not depend on what else is run."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])


def network_name(path: Path) -> str:
    """Return a network's file name without its suffixes."""
    return path.name.removesuffix(".gz").removesuffix(".bif")
