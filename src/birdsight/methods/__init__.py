"""The two papers' methods, each whole in its folder."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.methods.choice import by_scene_model, has_scene_model, method_appearance, paper_method
    from birdsight.methods.graph_paper.training import train_loconet, train_registration
    from birdsight.methods.scfusion.mapper import SceneMapper, clocked_rig
    from birdsight.methods.scfusion.model import SceneModel
    from birdsight.methods.scfusion.monitor import ModelMismatchError
    from birdsight.methods.scfusion.training import TrainingResult, adapt, train_scfusion
else:
    __getattr__, __dir__ = lazy_exports(__name__)
