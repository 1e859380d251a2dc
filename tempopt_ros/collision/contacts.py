"""What touches what, by name."""

from typing import NamedTuple


class Contact(NamedTuple):
    link: str  # or an attached object
    other: str  # a link, an object or "floor"
    time: float = 0.0

    @property
    def words(self) -> str:
        return f"{self.link} touches {self.other}"


class TooClose(Contact):
    """The padding is not kept."""

    @property
    def words(self) -> str:
        return f"{self.link} comes closer to {self.other} than the padding allows"


class MayTouch(Contact):
    """The other is not known to be there, but it is uncertain enough."""

    @property
    def words(self) -> str:
        return f"{self.link} comes within the uncertainty of {self.other}"
