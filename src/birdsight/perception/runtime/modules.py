"""transformers' models as PyTorch modules that take RGB bytes. Importing this imports PyTorch."""

from typing import Any

import torch
import transformers

from birdsight.core import InputError
from birdsight.perception.runtime.checkpoint import Checkpoint

STRIPE_LAYERS = 5  # tuned. DINOv2's middle layers tell clothes apart better than its last, at less than half the cost
TIMM_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
# timm's names for a ResNet's weights, and those of transformers' own ResNet.
TIMM_RESNET_RENAMES = {
    r"\.model\.conv1\.": ".model.embedder.embedder.convolution.",
    r"\.model\.bn1\.": ".model.embedder.embedder.normalization.",
    **{rf"\.model\.layer{n + 1}\.": f".model.encoder.stages.{n}.layers." for n in range(4)},
    **{rf"\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
    **{rf"\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
}


class FromBytes(torch.nn.Module):
    """(B, H, W, 3) RGB bytes → the model's outputs."""

    def __init__(self, model: torch.nn.Module, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.model = model
        self.mean = torch.nn.Buffer(torch.tensor(checkpoint.pixel_mean).view(1, 3, 1, 1))
        self.gain = torch.nn.Buffer(1 / torch.tensor(checkpoint.pixel_spread).view(1, 3, 1, 1))

    def outputs(self, pictures: torch.Tensor, **options: Any) -> Any:
        return self.model(pixel_values=self.pixel_values(pictures), **options)

    def pixel_values(self, pictures: torch.Tensor) -> torch.Tensor:
        return (pictures.permute(0, 3, 1, 2).float() - self.mean) * self.gain


class Detection(FromBytes):
    def forward(self, pictures: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """(B, Q, classes) logits, and (B, Q, 4) centres and sizes as fractions of the picture."""
        outputs = self.outputs(pictures)
        return outputs.logits, outputs.pred_boxes


class Embedding(FromBytes):
    def forward(self, pictures: torch.Tensor) -> tuple[torch.Tensor]:
        """(B, D): the model's own summary of each picture, else its class token, else the mean of its features."""
        encode = getattr(self.model, "get_image_features", self.model)  # a model of text too has a tower for each
        outputs = encode(pixel_values=self.pixel_values(pictures))
        # A pooler with a dense layer, as ViT's, is a head of its pre-training. Classifiers' checkpoints lack it.
        is_head = hasattr(getattr(self.model, "pooler", None), "dense")
        if not is_head and getattr(outputs, "pooler_output", None) is not None:
            return (outputs.pooler_output.flatten(1),)
        features = outputs.last_hidden_state
        if features.ndim == 4:
            return (features.mean(dim=(2, 3)),)
        has_class_token = any(name.endswith("cls_token") for name, _ in self.model.named_parameters())
        return (features[:, 0] if has_class_token else features.mean(dim=1),)


class Stripes(FromBytes):
    def forward(self, pictures: torch.Tensor) -> tuple[torch.Tensor]:
        """(B, patches, D), by rows."""
        return (self.outputs(pictures).last_hidden_state[:, 1:],)


class Pose(FromBytes):
    def forward(self, pictures: torch.Tensor) -> tuple[torch.Tensor]:
        """(B, joints, H, W) heat maps. Of a mixture of experts, the first is COCO's."""
        expert = torch.zeros_like(pictures[:, 0, 0, 0], dtype=torch.int64)
        return (self.outputs(pictures, dataset_index=expert).heatmaps,)


def load_module(checkpoint: Checkpoint, task: str) -> torch.nn.Module:
    if task == "pose":
        kind = getattr(transformers, checkpoint.config["architectures"][0], transformers.AutoModel)
        return Pose(_pretrained(kind, checkpoint, {}), checkpoint).eval()
    if task == "embedding":
        return Embedding(_pretrained(transformers.AutoModel, checkpoint, {}, unused="pooler.dense."), checkpoint).eval()
    if task == "stripes":
        shallow = {
            "num_hidden_layers": min(checkpoint.config["num_hidden_layers"], STRIPE_LAYERS),
            "out_features": None,
            "out_indices": None,
        }
        first = {"config": transformers.AutoConfig.for_model(**checkpoint.config | shallow | {"stage_names": None})}
        return Stripes(_pretrained(transformers.AutoModel, checkpoint, first), checkpoint).eval()
    config, options = checkpoint.config, {}
    backbone = (config.get("backbone_config") or config).get("backbone")
    if backbone in TIMM_RESNET_DEPTHS and not config.get("dilation"):  # the same network, without needing timm
        resnet = {"model_type": "resnet", "depths": TIMM_RESNET_DEPTHS[backbone], "out_features": ["stage4"]}
        native = {"backbone": None, "backbone_kwargs": None, "use_timm_backbone": False, "backbone_config": resnet}
        options = {"config": transformers.AutoConfig.for_model(**config | native), "key_mapping": TIMM_RESNET_RENAMES}
    return Detection(_pretrained(transformers.AutoModelForObjectDetection, checkpoint, options), checkpoint).eval()


def _pretrained(
    kind: Any, checkpoint: Checkpoint, options: dict[str, Any], unused: str | None = None
) -> torch.nn.Module:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, loading = kind.from_pretrained(
            checkpoint.folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **options
        )
    except Exception as error:  # each of its readers has errors of its own
        raise InputError(
            f"The model {checkpoint.name} cannot be loaded: {str(error).strip().splitlines()[0]}"
        ) from error
    if missing := [key for key in loading["missing_keys"] if not (unused and key.startswith(unused))]:
        raise InputError(f"The model {checkpoint.name} lacks {len(missing)} of its weights, such as {min(missing)}.")
    module: torch.nn.Module = model
    return module
