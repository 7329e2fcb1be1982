"""A file that a worker reads, known by its content."""

import hashlib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True, kw_only=True)
class HashedFile:
    path: Path
    sha256: str  # Of the file followed by its companions.
    companions: tuple[str, ...] = ()  # Such as an ONNX file's external weights, relative to its folder.
    precision: str = "float32"  # Of a model.

    @classmethod
    def read(cls, path: Path, companions: tuple[str, ...] = (), precision: str = "float32") -> "HashedFile":
        parts = [path, *(path.parent / name for name in companions)]
        return cls(path=path.absolute(), sha256=sha256_of(*parts), companions=companions, precision=precision)

    @property
    def parts(self) -> dict[str, Path]:
        """By their names on a board. The main one's is fixed, so that a renamed file is not sent again."""
        return {f"main{self.path.suffix.lower()}": self.path} | {
            name: self.path.parent / name for name in self.companions
        }


def sha256_of(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
