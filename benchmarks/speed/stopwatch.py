"""Run a command, and write how many of its seconds were spent in the Python function of its name.

python -m benchmarks.speed.stopwatch seconds.txt adapt MODEL DIR -o OUT
"""

import sys
import time
from pathlib import Path

import arfnet_zoo
from arfnet_zoo.cli import main

if __name__ == "__main__":
    output, verb = Path(sys.argv.pop(1)), sys.argv[1]
    function = getattr(arfnet_zoo, verb)

    def timed(*arguments: object, **options: object) -> object:
        begun = time.perf_counter()
        result = function(*arguments, **options)
        output.write_text(str(time.perf_counter() - begun))
        return result

    setattr(arfnet_zoo, verb, timed)
    main()
