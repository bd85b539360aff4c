"""What has been measured so far, which outlives a run that is cut short."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.scores import Score


@dataclass(frozen=True)
class Entry:
    """What came of one setting of one engine on one posterior. It has a score or an excuse."""

    engine: str
    setting: str
    posterior: str
    score: Score | None = None
    excuse: str | None = None


OUT_OF_TIME = "out of time"
FAILED = "failed"


def save(entries: list[Entry], path: Path) -> None:
    path.write_text(json.dumps([asdict(entry) for entry in entries]))


def load(path: Path) -> list[Entry]:
    stored = json.loads(path.read_text())
    return [Entry(**x | {"score": x["score"] and Score(**x["score"])}) for x in stored]
