"""Names the form of momentum attention, for models, results and flags alike."""

from typing import Final, Literal

LEARNED: Final = "learned"
Eta = float | Literal["learned"]
"""A fixed decay, or `LEARNED` for the form whose decays are trained."""
