"""Runs rdma-core's own pyverbs tests on one device, and prints the counts.

Usage: pyverbs-suite.py FOLDER --dev DEVICE, where FOLDER holds those tests, unpacked.

The tests are unchanged, but rdma-core's runner is not used. When Python collects garbage, pyverbs
frees queues after their context and may crash, whatever the device. So each file runs in a
process of its own, which never collects.
"""

import gc
import importlib
import multiprocessing
import sys
import unittest
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# These files need another maker's device.
VENDORS: tuple[str, ...] = ("test_mlx5", "test_efa", "test_cuda")


def run_file(name: str) -> Counter[str]:
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromName(f"tests.{name}").run(result)
    failures = result.errors + result.failures
    for test, trace in failures:
        print(f"FAILED {test.id()}\n{trace}", flush=True)
    skipped, failed = len(result.skipped), len(failures)
    return Counter(passed=result.testsRun - skipped - failed, skipped=skipped, failed=failed)


def main() -> int:
    gc.disable()
    folder = Path(sys.argv.pop(1))
    for file in folder.glob("test_*.py"):
        if file.name.startswith(VENDORS):
            file.unlink()
    sys.path += [str(folder), str(folder.parent)]
    importlib.import_module("args_parser").parser.parse_args()
    importlib.import_module("tests")

    counts: Counter[str] = Counter()
    for file in sorted(folder.glob("test_*.py")):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            counts += process.submit(run_file, file.stem).result()
    print(f"pyverbs: {counts['passed']} passed, {counts['skipped']} skipped, {counts['failed']} failed")
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
