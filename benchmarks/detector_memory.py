"""Peak memory of `run` on terrace, and on terrace played ten times over.

    python benchmarks/detector_memory.py SIGHTINGS FOLDER [PLAYS...]

SIGHTINGS is terrace's, from `birdsight detect`. Detecting all ten plays would take an hour of CPU. So the network is
loaded and does the glimpses and every 50th pass, and its other answers are looked up in SIGHTINGS. All else is real:
decoding, appearance, the pieces on disk, registration, tracking and writing.
"""

import itertools
import multiprocessing
import sys
import zlib
from pathlib import Path

from whole_runs import TERRACE, repeat

import birdsight

LENGTH_S, REAL_EVERY = 201, 50


def answers_of(path):
    """Each picture's boxes and scores, by its checksum."""
    from birdsight.io.footage import Sampling, find_footage

    seen, videos = birdsight.io.read_sightings(path), find_footage([(None, TERRACE / "videos")], None)
    pictures = (picture for name in seen.cameras for _, picture in videos[name].frames(Sampling()))
    rows = itertools.starmap(slice, itertools.pairwise(seen.frame_starts))
    return {
        zlib.crc32(picture): (seen.boxes[own], seen.score[own]) for picture, own in zip(pictures, rows, strict=True)
    }


def replayed(answers, videos, out):
    from birdsight.perception import people

    passes, real = itertools.count(), people.find_people

    def find_people(detector, pictures, input_size):
        if next(passes) % REAL_EVERY == 0:
            return real(detector, pictures, input_size)
        return [tuple(column.copy() for column in answers[zlib.crc32(picture)]) for picture in pictures]

    def peak_mb():
        status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak too
        return int(status.split("VmHWM:")[1].split()[0]) / 1000

    people.find_people = find_people
    result = birdsight.run(videos, out=out, on_detected=lambda _: print(f"{peak_mb():.0f} MB in detection", flush=True))
    print(f"{peak_mb():.0f} MB in all, for {len(result.sightings)} boxes and {len(result.rig.placed)} placed cameras")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    answers = answers_of(sys.argv[1])
    for plays in map(int, sys.argv[3:] or (1, 10)):
        (videos := Path(sys.argv[2], f"videos-{plays}")).mkdir(parents=True, exist_ok=True)
        for video in (TERRACE / "videos").iterdir():
            repeat([video] * plays, videos / video.name, LENGTH_S)
        print(f"Played {plays}×:", flush=True)
        arguments = answers, videos, videos.with_name(f"out-{plays}")
        process = multiprocessing.get_context("spawn").Process(target=replayed, args=arguments)
        process.start()
        process.join()
