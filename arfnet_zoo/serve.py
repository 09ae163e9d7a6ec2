"""In a checkout, this makes the top-level `serve/` folder importable as `arfnet_zoo.serve`.

The wheel has that folder here instead, so its modules import each other relatively.
"""

from pathlib import Path

__path__ = [str(Path(__file__).parents[1] / "serve")]
