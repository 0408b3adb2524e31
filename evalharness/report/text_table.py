"""A report's deduplicated strings. Thousands of cases may share one long prompt."""

from collections.abc import Sequence

from evalharness.model import Json
from evalharness.model.turns import Turn
from evalharness.report.wording import truncate_middle

MAX_TEXT_LENGTH = 50_000
MAX_TOTAL_LENGTH = 20_000_000
MAX_SHORT_TEXT_LENGTH = 500  # a text up to this length is never omitted, as it adds little
OMITTED_TEXT = "(Omitted to keep this report small. `evalharness show CASE --full` prints it.)"


class TextTable:
    """Long texts are omitted once `MAX_TOTAL_LENGTH` is reached, so add those of the most severe cases first."""

    def __init__(self) -> None:
        self.listed = [OMITTED_TEXT]
        self._indexes: dict[str, int] = {}
        self._remaining_length = MAX_TOTAL_LENGTH

    def add_text(self, text: str) -> int:
        """Add `text` if it is new, and return its index."""
        if text in self._indexes:
            return self._indexes[text]
        if len(text) > MAX_SHORT_TEXT_LENGTH and self._remaining_length <= 0:
            return 0
        self._indexes[text] = len(self.listed)
        self.listed.append(truncate_middle(text, MAX_TEXT_LENGTH))
        self._remaining_length -= len(self.listed[-1])
        return self._indexes[text]

    def serialize_turns(self, turns: Sequence[Turn]) -> list[Json]:
        return [{"role": turn.role, "text": self.add_text(turn.text), "step": turn.step} for turn in turns]
