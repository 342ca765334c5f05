"""Knowledge distillation: the general detector teaches a small student each fixed camera's scene, and audits it."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.distillation.audit import Agreement, Audit
    from birdsight.distillation.storage import STUDENT_FILE, from_arrays, read_students, to_arrays, write_students
    from birdsight.distillation.student import Student, StudentDetector, shrunk
    from birdsight.distillation.teacher import Sample, Teacher
    from birdsight.distillation.teaching import FEWEST_PEOPLE, Teaching, most_varied
else:
    __getattr__, __dir__ = lazy_exports(__name__)
