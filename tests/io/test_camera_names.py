import pytest

from birdsight.core import Camera, InputError, Rig
from birdsight.inputs.rigs import given_rig
from birdsight.inputs.sources import Inputs
from birdsight.settings import InputSettings


def table(path, *times_s):
    rows = [f"cam,{time_s},10,20,30,40,64,48\n" for time_s in times_s]
    path.write_text("".join(["camera,time_s,x1,y1,x2,y2,image_width,image_height\n", *rows]))
    return path


def test_tables_that_share_a_camera_are_its_parts_unless_they_overlap(tmp_path):
    early, late, same = (
        table(tmp_path / "a.csv", 0, 1),
        table(tmp_path / "b.csv", 2, 3),
        table(tmp_path / "c.csv", 0, 2),
    )
    assert Inputs([late, early], InputSettings()).sightings(False).times_of("cam").tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match="both have camera cam at the same times"):
        Inputs([early, same], InputSettings())
    assert list(Inputs([early, f"Cafe\u0301={same}"], InputSettings()).image_sizes) == ["cam", "Café"]


def test_a_rigs_camera_is_not_dropped_for_its_spelling():
    rig = Rig((Camera("Front Door", (64, 48)), Camera("yard", (64, 48))))
    with pytest.raises(InputError, match="camera Front Door, and the inputs have front_door"):
        given_rig(rig, {"front_door": (64, 48), "yard": (64, 48)})
