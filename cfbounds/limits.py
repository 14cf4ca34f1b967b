"""The documented limits on input. Each is checked before the memory for it is taken."""

from cfbounds.errors import LimitError

FILE_BYTES = 256 * 2**20
TEXT_LENGTH = 1_000_000
NESTING = 50
STATES = 100_000
PARENTS = 30
WORLDS = 1_000
LINEAR_VARIABLES = 5_000
TABLE_ENTRIES = 2**25
EDGES = 1_000_000
DATA_CELLS = 2**27
ELIMINATION_STEPS = 2**36


def check(size: float, limit: int, what: str) -> None:
    """Raise `LimitError` if `size` is past `limit`; `what` names the thing that was counted."""
    if size > limit:
        shown = f"{size:,.0f}" if size < 1e15 else "more than 10^15"
        raise LimitError(f"Too many {what}: {shown}, and the limit is {limit:,}.")
