"""Valid ranges of the settings shared by the config file, CLI flags and action inputs."""

from dataclasses import dataclass
from typing import Generic, TypeVar

Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Bounds(Generic[Number]):
    low: Number
    high: Number

    def parse(self, text: str) -> Number:
        """Return `text` as a number in range, or raise ValueError with a phrase that completes "must be …"."""
        try:
            if self.low <= (number := type(self.low)(text)) <= self.high:
                return number
        except ValueError:
            pass
        type_name = "an integer" if isinstance(self.low, int) else "a number"
        raise ValueError(f"{type_name} from {self.low:,} to {self.high:,}")

    @property
    def schema(self) -> dict[str, object]:
        json_type = "integer" if isinstance(self.low, int) else "number"
        return {"type": json_type, "minimum": self.low, "maximum": self.high}


STARTER_MODEL = "gpt-6-luna"  # what `init` writes; a test checks it against the openai package's model list
LANES = ("smoke", "nightly")
REPEATS = Bounds(1, 100)
CONCURRENCY = Bounds(1, 512)
CALLS = Bounds(1, 1_000_000_000)
DAYS = Bounds(0, 100_000)
SECONDS = Bounds(0.01, 86_400.0)
FRACTION = Bounds(0.0, 1.0)
