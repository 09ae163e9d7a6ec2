"""How long `review` takes from an answer to the next question and its image.

python -m benchmarks.speed.review path/to/office31/amazon [other options of the command]
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2

from benchmarks.workloads import ZOO, copies


def link(process: subprocess.Popen) -> tuple[str, str]:
    for line in process.stderr:
        if found := re.search(r"(http://\S+)/#(\S+)", line):
            return found.groups()
        print(line, end="", file=sys.stderr)
    raise SystemExit("The command ended without a link.")


def waits(client: httpx2.Client) -> list[float]:
    """Answer each teaching question with its image's class folder."""
    seconds, question = [], client.get("/state").json()["question"]
    while True:
        answer = {"image": question["image"], "label": question["name"].partition("/")[0]}
        started = time.perf_counter()
        question = client.post("/answer", json=answer).raise_for_status().json()["question"]
        if not question:
            return seconds
        client.get(f"/images/{question['image']}").raise_for_status()
        seconds.append(time.perf_counter() - started)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="arfnet50.office31_webcam")
    parser.add_argument("--count", type=int, default=2_000)
    args, options = parser.parse_known_args()
    command = [*ZOO, "review", args.model, copies(args.folder, args.count), *options]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            [*command, "-o", f"{scratch}/out"], stderr=subprocess.PIPE, text=True
        ) as process,
    ):
        try:
            url, token = link(process)
            headers = {"Authorization": f"Bearer {token}"}
            with httpx2.Client(base_url=url, headers=headers, trust_env=False) as client:
                seconds = waits(client)
        finally:
            process.kill()
            process.wait()
    print(
        f"{args.count} images, {len(seconds)} questions: "
        f"median {statistics.median(seconds):.3f} s, slowest {max(seconds):.3f} s"
    )
