"""Stands in for adb and a phone. It follows script.json, and keeps the phone's files in phone/."""

import json
import shlex
import shutil
import sys
import time
from pathlib import Path

STATISTICS = "INFO: count={0} first=9 curr=9 min=1 max=9e+06 avg=7 std=1 p5=1 median={1:g} p95=9"


def benchmark(script, words, turn):
    graph = next(word for word in words if word.startswith("--graph=")).partition("=")[2]
    microseconds = 50 + Path("phone" + graph).stat().st_size / 10
    if turn in script.get("hangs", []):
        time.sleep(60)
    if turn in script.get("hot", []):
        microseconds *= 2
    print("INFO: STARTING!", STATISTICS.format(3, 1e6), sep="\n", file=sys.stderr)
    print(STATISTICS.format(5, microseconds), file=sys.stderr)


def main(arguments):
    script = json.loads(Path("script.json").read_text())
    if arguments == ["devices"]:
        lines = (f"{serial}\t{state}" for serial, state in script["devices"].items())
        print("List of devices attached", *lines, "", sep="\n")
        return
    _, serial, verb, *rest = arguments
    turn = Path("calls").read_text().count("--graph") if Path("calls").exists() else 0
    if turn >= script.get("unplugged_after", 10**9):
        sys.exit(f"adb: device '{serial}' not found")
    with Path("calls").open("a") as calls:
        print(serial, verb, *rest, file=calls)
    words = shlex.split(" ".join(rest)) if verb == "shell" else []
    if verb == "push":
        shutil.copy(rest[0], "phone" + rest[1])
    elif words[0] == "getprop":
        print({"ro.product.model": "Pixel 8", "ro.build.fingerprint": "google/shiba"}[words[1]])
    elif words[0] == "mkdir":
        Path("phone" + words[-1]).mkdir(parents=True, exist_ok=True)
    elif words[0] == "rm":
        shutil.rmtree("phone" + words[-1])
    elif words[0] != "chmod":
        benchmark(script, words, turn)


main(sys.argv[1:])
