"""How much the server takes on."""

from dataclasses import dataclass

from arfnet_zoo.data.decode import MAX_PIXELS
from arfnet_zoo.system.errors import ZooError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The server's stated limits.

    Attributes:
        megabytes: In one request's body.
        pixels: In one image.
        images: In one request.
        queue: Images accepted and not yet answered. A larger request is taken only when idle.
        upload_seconds: The longest that a body may take to arrive.
        silent_seconds: The longest that a body may pause.
    """

    megabytes: int = 64
    pixels: int = MAX_PIXELS
    images: int = 64
    queue: int = 128
    upload_seconds: float = 120
    silent_seconds: float = 20

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise ZooError(f"The limit on {name} is {value}; it must be above zero.")
        if self.pixels > MAX_PIXELS:
            raise ZooError(f"The limit on pixels is {self.pixels:,}; the most is {MAX_PIXELS:,}.")

    @property
    def body_bytes(self) -> int:
        return self.megabytes * 2**20
