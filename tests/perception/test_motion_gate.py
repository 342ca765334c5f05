import cv2
import numpy as np
import pytest

from birdsight import io, simulation
from birdsight.io.footage import Sampling, find_footage
from birdsight.perception.detector import InputSize
from birdsight.perception.motion import MotionGate, clock_patches
from birdsight.perception.people import PersonDetector, detect_sequence
from birdsight.settings import InputSettings


@pytest.fixture(scope="module")
def pictures():
    return [picture for _, picture in simulation.pictures(simulation.simulate("demo", 0, duration_s=3), "c0")]


def test_noise_and_compression_are_no_change_but_time_is(pictures, tmp_path):
    noise = np.random.default_rng(0).normal(0, 4, (8, *pictures[0].shape))
    noisy = (pictures[0] + noise).clip(0, 255).astype(np.uint8)
    io.write_video(tmp_path / "a.mp4", enumerate(noisy))
    (video,) = find_footage([(None, tmp_path / "a.mp4")], None).values()
    has_changed = MotionGate((640, 352)).has_changed
    assert [time_s for time_s, picture in video.frames(Sampling()) if has_changed(time_s, picture)] == [0, 5]


@pytest.mark.parametrize("dimming", [1, 12])
def test_walking_is_change_even_at_night(pictures, dimming):
    has_changed = MotionGate((640, 352)).has_changed
    assert all(has_changed(index / 4, picture // dimming) for index, picture in enumerate(pictures))


@pytest.mark.parametrize(("size", "is_noticed"), [((24, 8), False), ((10, 32), True)])
def test_a_far_car_is_no_change_but_the_smallest_person_is(size, is_noticed):
    ground, has_changed = (
        np.random.default_rng(0).integers(90, 160, (352, 640, 3), np.uint8),
        MotionGate((640, 352)).has_changed,
    )
    pictures = [cv2.rectangle(ground.copy(), (100 + 3 * step, 51, *size), (70, 70, 70), -1) for step in range(8)]
    assert has_changed(0, ground)
    assert [has_changed(0, picture) for picture in pictures] == [is_noticed] * 8


def test_a_burnt_in_clock_is_no_change_but_a_walker_beside_it_is(pictures):
    def stamped(time_s, picture):
        return time_s, cv2.putText(picture.copy(), f"12:00:{int(time_s):02}", (12, 36), 0, 1.0, (255, 255, 255), 3)

    still = [stamped(index / 4, pictures[0]) for index in range(100)]
    walking = [stamped(index / 4, pictures[index % len(pictures)]) for index in range(32)]
    (patch,) = clock_patches(still[:32], (640, 352))
    assert clock_patches(walking, (640, 352)) == (patch,)
    assert not clock_patches(((index / 4, pictures[index % 12]) for index in range(32)), (640, 352))

    def changes(frames, *ignored):
        has_changed = MotionGate((640, 352), ignored, 30).has_changed
        return sum(has_changed(*frame) for frame in frames)

    assert changes(still) > 12
    assert (changes(still, patch), changes(walking, patch)) == (1, 32)


def test_people_who_stand_still_stay_in_every_frame(pictures):
    frames = enumerate([pictures[0]] * 3 + [pictures[-1]] * 2 + [pictures[5]])
    gated, people = MotionGate((640, 352)).over(frames), PersonDetector(InputSettings(), lambda _, own: -own)
    seen = detect_sequence("a", (640, 360), gated, people, InputSize((640, 352), 2))
    boxes = [seen.boxes[seen.frame == frame].tolist() for frame in range(6)]
    assert seen.frame_time_s.tolist() == list(range(6))
    assert boxes[0] == boxes[2] != boxes[3] == boxes[4] != boxes[5]
    assert min(map(len, boxes)) >= 3
    assert (seen.appearance == -seen.boxes).all()  # a method's own appearance model replaces the built-in one
