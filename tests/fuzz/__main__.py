"""`python -m tests.fuzz FOLDER [libFuzzer's options]`. Failing inputs are left in the folder."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["turnstop.apis", "turnstop.limits.identity", "turnstop.server.routing"]):
    from tests.fuzz import targets

corpus = Path(sys.argv[1], "corpus")
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(targets.seeds()):
    (corpus / f"seed-{number}").write_bytes(seed)
failures = []


def check(data):
    """Keeps the first input that fails in each place, and goes on."""
    try:
        targets.check(data)
    except Exception as error:
        frame = error.__traceback__
        while frame.tb_next:
            frame = frame.tb_next
        if (place := f"{frame.tb_frame.f_code.co_name}-{frame.tb_lineno}-{type(error).__name__}") not in failures:
            failures.append(place)
            (corpus.parent / f"failure-{place}").write_bytes(data)


atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={corpus.parent}/failure-", *sys.argv[2:]], check)
atheris.Fuzz()
