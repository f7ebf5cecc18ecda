"""What `c2jax inspect` prints for scripts."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from c2jax.cli.scripts.lacks import find_lacks
from c2jax.cli.terminal import progress, say


def report(files: Sequence[Path], as_json: bool) -> bool:
    """Print what the scripts lack, and tell whether they can do without all of it."""
    with progress("Reading the scripts"):
        lacks = find_lacks(files)
    needed = sum(not lack.optional for lack in lacks)
    if as_json:
        lacking = [asdict(lack) | {"places": [place._asdict() for place in lacks[lack]]} for lack in lacks]
        print(json.dumps({"kind": "scripts", "files": list(map(str, files)), "lacking": lacking}, indent=2))
        return not needed
    for lack, places in lacks.items():
        say(lack.message + " The script allows for that." * lack.optional)
        for place in places:
            say(f"  {place}")
    verdict = f"{_count(needed, 'problem')}." if needed else "found nothing needed that c2jax lacks."
    say(f"{_count(len(files), 'file')}: {verdict}", "bold")
    return not needed


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
