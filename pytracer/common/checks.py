"""The outcome of one of the doctor's checks."""

from dataclasses import dataclass
from typing import Literal

State = Literal["ok", "note", "FAILED", "not checked"]  # a note: it works, or may, with less


@dataclass(frozen=True)
class Result:
    name: str
    state: State
    text: str
    fix: str = ""
