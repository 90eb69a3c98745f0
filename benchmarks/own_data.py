"""Times reading, checking and splitting a `custom` CSV file, at sizes up to a million rows."""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

from memory import peak_bytes

from icl_tasks.data.custom import OwnData, load_custom

SIZES = (10_000, 100_000, 1_000_000)


def measure(path: Path, rows: int) -> None:
    before, start = peak_bytes(), time.perf_counter()
    load_custom(OwnData(str(path)))
    seconds = time.perf_counter() - start
    print(f"{rows:>9,} rows: {seconds:5.2f} s, {(peak_bytes() - before) / 1e6:4.0f} MB", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for rows in SIZES:
            path = Path(scratch, "tickets.csv")
            with path.open("w") as file:
                file.write("text,label\n")
                text = "my order has not arrived, and nobody answers the telephone"
                file.writelines(f'"Ticket {n}: {text}",team {n % 20}\n' for n in range(rows))
            # A process of its own, since a peak never falls.
            process = multiprocessing.get_context("spawn").Process(
                target=measure, args=(path, rows)
            )
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(process.exitcode)


if __name__ == "__main__":
    main()
