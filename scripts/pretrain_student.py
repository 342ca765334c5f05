"""Makes the weights that every student starts from, src/birdsight/distillation/pretrained.safetensors.

    python scripts/pretrain_student.py [STEPS]

It trains on drawings alone, by domain randomisation (Tobin et al., 2017): jointed figures in random clothes on random
backgrounds. There are shadows on floors and walls, occluders, vehicles, ghosts in the background and people who are
part of it. From those the student learns to part silhouettes and to find their edges, which a few seconds on real
footage could not teach it. It takes about 25 minutes on one core with bfloat16.
"""

import math
import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.numpy import save_file
from torch import nn

from birdsight.distillation import network
from birdsight.distillation.background import difference, student_input
from birdsight.distillation.loss import as_maps, convolved, detection_loss
from birdsight.perception import calibration_pictures

OUT = Path(network.__file__).with_name("pretrained.safetensors")
STEPS, BATCH, RATE = 42_000, 8, 4e-3
FIGURES, BACKGROUNDS, PX_PER_M = 3000, 240, 110
SIZES = [(128, 128), (160, 128), (160, 160), (192, 192), (224, 256)]
rng = np.random.default_rng(0)


def cloth():
    grey = rng.choice([rng.uniform(8, 60), rng.uniform(40, 150), rng.uniform(150, 245)], p=[0.45, 0.37, 0.18])
    return np.clip(grey + rng.normal(0, rng.choice([4, 15, 55]), 3), 0, 255)


def body_parts():
    """Each is a convex hull of balls, as rows of forward, left, up and radius in metres, with its colour."""
    skin, top, legs, shoes = np.array([225, 175, 150]) * rng.uniform(0.3, 1.05), cloth(), cloth(), cloth()
    hair = np.array([120, 90, 65]) * rng.uniform(0.1, 1.0) ** 2 * 1.6
    bulk, sits, swing = rng.uniform(0.85, 1.35), rng.random() < 0.12, rng.uniform(-0.5, 0.5) * (rng.random() < 0.75)
    lean = rng.normal(0.04, 0.08) + (rng.random() < 0.08) * rng.uniform(0, 0.8)
    up, parts, knees = np.array([math.sin(lean), 0, math.cos(lean)]), [], []

    def limb(start, forward, outward, length):
        return start + length * np.array([math.sin(forward), math.sin(outward), -math.cos(forward) * math.cos(outward)])

    for side in (-1, 1):
        hip, out = np.array([0, 0.08 * side, 0]), side * rng.uniform(-0.03, 0.13)
        thigh = rng.uniform(1.1, 1.6) if sits else side * swing + 0.05
        knee = limb(hip, thigh, out, 0.43)
        ankle = limb(knee, rng.normal(0, 0.3) if sits else thigh - abs(swing) * rng.uniform(0, 1.6), out, 0.43)
        calf = skin if rng.random() < 0.06 else legs
        parts += [([(*hip, 0.09 * bulk), (*knee, 0.068)], legs), ([(*knee, 0.066), (*ankle, 0.045)], calf)]
        parts.append(([(*ankle, 0.045), (*(ankle + np.array([0.16, 0.03 * side, -0.02])), 0.035)], shoes))
        shoulder, arm = 0.48 * up + (0, 0.17 * side * bulk**0.5, 0), -0.7 * side * swing + rng.normal(0, 0.15)
        elbow = limb(shoulder, arm, side * (0.1 + rng.exponential(0.09)), 0.3)
        hand = limb(elbow, arm + rng.exponential(0.5), side * rng.normal(0, 0.2), 0.3)
        sleeve = top * rng.uniform(0.8, 1.1)
        parts += [([(*shoulder, 0.058 * bulk), (*elbow, 0.05)], sleeve), ([(*hand, 0.04)], skin)]
        parts.append(
            ([(*elbow, 0.048), (*(0.85 * hand + 0.15 * elbow), 0.038)], sleeve if rng.random() < 0.7 else skin)
        )
        if rng.random() < 0.08:
            parts.append(([(*(hand + np.array([x, 0, z])), 0.07) for x in (-0.1, 0.1) for z in (-0.1, -0.3)], cloth()))
        knees.append(knee)
    trunk = [(*(along * up + (0, side * 0.08 * bulk, 0)), 0.11 * bulk) for along in (0.04, 0.42) for side in (-1, 1)]
    hem = rng.uniform(0.3, 1.1) * (rng.random() < 0.22)
    parts.append((trunk + [(*(hem * knee), 0.11) for knee in knees], top))
    head = 0.69 * up + (rng.normal(0.02, 0.02), 0, 0)
    parts.append(([(*(head + np.array([0.02, 0, -0.02])), 0.085), (*(0.55 * up), 0.05)], skin))
    long = [(*(0.5 * up - (0.08, 0, 0)), 0.08)] * (rng.random() < 0.25)
    parts.append(([(*(head + np.array([-0.015, 0, 0.02])), 0.092), *long], hair if rng.random() < 0.85 else cloth()))
    if rng.random() < 0.18:
        parts.append(([(*(along * up - (0.17, 0, 0)), 0.125) for along in (0.17, 0.38)], cloth()))
    return parts


def figure():
    """RGBA with the colours multiplied by their alpha, at three sizes, and how many metres it is high."""
    yaw, pitch = rng.uniform(0, 2 * np.pi), np.radians(min(rng.gamma(2, 11), 70))
    right, away = np.array([math.sin(yaw), -math.cos(yaw), 0]), np.array([math.cos(yaw), math.sin(yaw), 0])
    down = -math.cos(pitch) * np.array([0, 0, 1]) - math.sin(pitch) * away
    roll = rng.normal(0, rng.choice([0.02, 0.12]))
    axes = np.array([right + roll * down, down - roll * right, np.cross(right, down)])
    canvas, angles = np.zeros((256, 224, 4), np.uint8), np.linspace(0, 2 * np.pi, 12, endpoint=False)
    seen = [(np.array(balls)[:, :3] @ axes.T, np.array(balls)[:, 3], colour) for balls, colour in body_parts()]
    for centres, radii, colour in sorted(seen, key=lambda part: -part[0][:, 2].mean()):
        rim = centres[:, None, :2] + radii[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        hull = cv2.convexHull((rim.reshape(-1, 2) * PX_PER_M + (112, 120)).astype(np.int32))
        cv2.fillConvexPoly(canvas, hull, (*(colour * rng.uniform(0.85, 1.1)).tolist(), 255))
    x, y, width, height = cv2.boundingRect(canvas[..., 3].copy())
    sprite = canvas[y : y + height, x : x + width].astype(np.float32)
    for cells, depth in (((2, 3), 0.2), ((rng.integers(1, 12), rng.integers(8, 40)), rng.exponential(0.13))):
        sprite[..., :3] *= np.exp(depth * noise(cells, (width, height)))[..., None]
    sprite = sprite.clip(0, 255).astype(np.uint8)
    return [
        cv2.resize(sprite, None, fx=k, fy=k, interpolation=cv2.INTER_AREA) for k in (1, 0.5, 0.25)
    ], height / PX_PER_M


def noise(cells, size):
    return cv2.resize(rng.standard_normal(cells[::-1], np.float32), size)


def backdrop(leaves):
    """Clutter, and mostly a floor in front of it."""
    size = leaves.shape[1::-1]
    grey = leaves.mean(axis=2, keepdims=True)
    picture = 120 + (grey + (leaves - grey) * rng.uniform(0.1, 0.9) - 120) * rng.uniform(0.4, 1.0)
    for _ in range(rng.integers(0, 25)):  # doors, posts and shelves
        corner, extent = rng.integers(0, size[0], 2), rng.lognormal((2.5, 3.5), 1).astype(int)
        picture[corner[1] : corner[1] + extent[1], corner[0] : corner[0] + extent[0]] = cloth() + rng.uniform(0, 60)
    floor = rng.uniform(50, 210) + rng.normal(0, 10, 3) + np.zeros_like(picture)
    floor += sum(noise((cells, cells), size) * rng.exponential(5) for cells in (4, 20, 120))[..., None]
    slope, step, shade = rng.normal(0, 0.7), rng.integers(12, 120), (rng.uniform(40, 230),) * 3
    for offset in range(-size[0], 2 * size[0], step) if rng.random() < 0.5 else ():
        cv2.line(floor, (0, offset), (size[0], int(offset + slope * size[0])), shade, 1 + step // 60)
    is_floor = noise((3, 3), size) + np.linspace(-1, 2, size[1])[:, None] > rng.normal(0, 0.6)
    return np.where(is_floor[..., None], floor, picture).clip(0, 255).astype(np.uint8)


def crop_of(pictures, size):
    picture = pictures[rng.integers(len(pictures))]
    x, y = (rng.integers(whole - part + 1) for whole, part in zip(picture.shape[1::-1], size, strict=True))
    return picture[y : y + size[1], x : x + size[0]].copy()


def laid(sprite, corner, picture):
    """The slices of the picture and the part of the sprite that lie on each other."""
    (x, y), (height, width) = corner, picture.shape[:2]
    part = sprite[max(-y, 0) : max(height - y, 0), max(-x, 0) : max(width - x, 0)]
    return (slice(max(y, 0), max(y, 0) + part.shape[0]), slice(max(x, 0), max(x, 0) + part.shape[1])), part


def paste(sprite, corner, picture):
    where, part = laid(sprite, corner, picture)
    if part.size:
        behind = cv2.multiply(picture[where], cv2.cvtColor(255 - part[..., 3], cv2.COLOR_GRAY2RGB), scale=1 / 255)
        picture[where] = cv2.add(behind, cv2.cvtColor(part, cv2.COLOR_RGBA2RGB))


def scene(size, figures, backgrounds):
    """The student's input, and the boxes round what shows of each person."""
    (width, height), background = size, crop_of(backgrounds, size)
    picture, owner, shadows = background.copy(), np.zeros(size[::-1], np.uint8), np.zeros(size[::-1], np.uint8)
    tall_px = math.exp(rng.uniform(math.log(max(26, height * 0.45 - 50)), math.log(height * 0.95)))
    growth, sun, people = rng.uniform(0, 1) * min(tall_px / height * 1.6, 1.1), rng.normal(0, (0.6, 0.28)), []
    feet, has_wall, faint = np.zeros(2), rng.random() < 0.15, np.zeros_like(shadows)
    for index in range(rng.poisson(min(rng.uniform(0.2, 1.3) * width * height / tall_px**2 + 0.8, 6))):
        is_beside = index and rng.random() < 0.4
        feet = (
            feet + rng.normal(0, (0.3 * tall_px, 0.1 * tall_px))
            if is_beside
            else rng.uniform(0, size) + np.array([0, 0.6 * tall_px])
        )
        sizes, metres = figures[rng.integers(len(figures))]
        own_px = max(tall_px + growth * (feet[1] - height / 2 - 0.6 * tall_px), 20) * metres / 1.7 * rng.normal(1, 0.05)
        sprite = next((each for each in sizes[::-1] if len(each) >= 0.9 * own_px), sizes[0])
        across_px = own_px * sprite.shape[1] / len(sprite) * rng.uniform(0.85, 1.2)
        sprite = cv2.resize(sprite, (max(round(across_px), 3), max(round(own_px), 6)))
        corner = int(feet[0] - sprite.shape[1] / 2), int(feet[1] - len(sprite))
        people.append((feet[1], cv2.flip(sprite, 1) if rng.random() < 0.5 else sprite, corner, rng.random()))
        cast = [
            [1, -sun[0], feet[0] - across_px / 2 + sun[0] * own_px],
            [0, -sun[1], feet[1] - 0.03 * own_px + sun[1] * own_px],
        ]
        shadows |= cv2.warpAffine(sprite[..., 3], np.array(cast), size) * (people[-1][3] > 0.08)
        if has_wall and rng.random() < 0.6:  # the shadow stands up, as a reflection in glass does
            upright = np.column_stack([np.diag(rng.uniform(0.7, 1.1, 2)), corner + rng.normal(0, (0.6, 0.15)) * own_px])
            faint |= cv2.warpAffine(sprite[..., 3], upright, size)
        if rng.random() < 0.06:  # a bicycle or a trolley, which is no part of the box
            half, colour, radius = rng.normal(0, (0.25 * own_px, 0.06 * own_px)), cloth().tolist(), int(0.19 * own_px)
            hubs = [(feet + side * half - (0, 0.1 * own_px)).astype(int).tolist() for side in (-1, 1)]
            cv2.line(picture, *hubs, colour, 1 + radius // 6)
            for hub in hubs:
                cv2.ellipse(picture, hub, (int(abs(half[0]) * 0.6), radius), 0, 0, 360, (25,) * 3, 1 + radius // 9)
    depth, softness = (rng.uniform(0.5, 0.85), 2) if rng.random() < 0.2 else (rng.random() ** 2 * 0.6, 3 + tall_px // 5)
    shade = cv2.blur(shadows, (rng.integers(1, softness + 1),) * 2) * np.float32(depth / 255)
    shade += cv2.blur(faint, (rng.integers(2, 4 + tall_px // 12),) * 2) * np.float32(rng.uniform(-0.1, 0.35) / 255)
    light = np.exp(noise((rng.integers(1, 7),) * 2, size) * rng.exponential(0.04)) - shade
    picture = cv2.multiply(picture, cv2.merge([light] * 3), dtype=cv2.CV_8U)

    def thing(moves):
        """A vehicle, a door or a screen; or else furniture, which is in both pictures."""
        extent = (tall_px * rng.lognormal((-0.2, -1.0), (0.8, 0.5))).clip(3, 190).astype(int)
        extent = extent if rng.random() < 0.7 else extent[::-1] // (2, 1)
        sprite = cv2.cvtColor(crop_of(backgrounds, extent.tolist()), cv2.COLOR_RGB2RGBA)
        if rng.random() < 0.5:
            mask = np.zeros(sprite.shape[:2], np.uint8)
            cv2.fillConvexPoly(mask, cv2.convexHull(rng.integers(0, extent, (9, 2)).astype(np.int32)), 255)
            sprite[..., :3] = sprite[..., :3] // 3 + (cloth() * 0.66).astype(np.uint8)
            sprite = cv2.bitwise_and(sprite, sprite, mask=mask)
        corner = rng.integers(-extent // 2, size).tolist()
        return corner[1] + extent[1] + (0 if moves else 0.6 * tall_px), sprite, corner, -1 if moves else -2

    things = [thing(moves) for moves, rate in ((True, 0.5), (False, 0.8)) for _ in range(rng.poisson(rate))]
    areas = {}
    for number, (_, sprite, corner, kind) in enumerate(sorted(people + things, key=lambda each: each[0]), 1):
        is_ghost, is_still = 0 <= kind < 0.04, kind == -2 or 0.04 <= kind < 0.08
        for each in [background] * (is_ghost or is_still) + [picture] * (not is_ghost):
            paste(sprite, corner, each)
        if not is_ghost:
            where, part = laid(sprite, corner, picture)
            owner[where][part[..., 3] > 100] = number
            areas |= {number: np.count_nonzero(sprite[..., 3] > 100)} if kind >= 0 else {}
    labels = []
    for number, area in areas.items():
        x, y, across, down = cv2.boundingRect(shown := cv2.compare(owner, number, cv2.CMP_EQ))
        if across:
            labels.append(
                (x, y, x + across, y + down, cv2.countNonZero(shown) > 0.22 * area and down > 12 and across > 4)
            )

    gain, haze, blur = math.exp(rng.normal(-0.2, 0.45)), rng.exponential(10), rng.uniform(0.3, 1.0)
    picture, background = (
        cv2.GaussianBlur(cv2.convertScaleAbs(each, None, gain, haze), (3, 3), blur) for each in (picture, background)
    )
    if rng.random() < 0.25:
        shift = np.column_stack([np.eye(2), rng.normal(0, 0.35, 2)])
        background = cv2.warpAffine(background, shift, size, borderMode=cv2.BORDER_REPLICATE)
    picture = cv2.addWeighted(picture, 1, crop_of(GRAIN, size), level := rng.exponential(0.05), -128 * level)
    if rng.random() < 0.15:
        picture = cv2.imdecode(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, rng.integers(25, 80)])[1], 1)
    return student_input(picture, difference(picture, background)), np.array(labels, np.float32).reshape(-1, 5)


GRAIN = [rng.normal(128, 30, (320, 320, 1)).clip(0, 255).astype(np.uint8).repeat(3, axis=2)]


class Normalised(nn.Module):
    """The network with batch normalisation, which is folded into its weights at the end."""

    def __init__(self):
        super().__init__()
        layers = network.LAYERS.items()
        self.convolutions = nn.ModuleDict({name: nn.Conv2d(*each[:3], bias=name == "head") for name, each in layers})
        self.norms = nn.ModuleDict(
            {name: nn.BatchNorm2d(each.outputs, momentum=0.02) for name, each in layers if name != "head"}
        )
        self.convolutions["head"].bias.data.zero_()[network.SCORE] = -4

    def forward(self, inputs):
        weights = dict(self.convolutions.named_parameters())

        def layer(name, maps):
            if name == "head":
                with torch.autocast("cpu", enabled=False):
                    return convolved(weights, name, maps.float())
            return nn.functional.relu6(self.norms[name](convolved(weights, name, maps)), inplace=True)

        return network.forward(as_maps(inputs), layer, nn.PixelShuffle(2))

    def save(self):
        weights = {name: each.detach() for name, each in self.convolutions.named_parameters()}
        for name, norm in self.norms.items():
            gain = (norm.weight / (norm.running_var + norm.eps).sqrt()).detach()
            weights[f"{name}.weight"] = weights[f"{name}.weight"] * gain[:, None, None, None]
            weights[f"{name}.bias"] = norm.bias.detach() - norm.running_mean * gain
        save_file({name: each.half().contiguous().numpy() for name, each in weights.items()}, OUT)


def drawings():
    leaves = calibration_pictures(BACKGROUNDS, (352, 352))
    return [figure() for _ in range(FIGURES)], [backdrop(each) for each in leaves]


def main(steps=STEPS):
    cv2.setNumThreads(1), torch.set_num_threads(1), torch.manual_seed(0)
    material, net, losses = drawings(), Normalised().to(memory_format=torch.channels_last), []
    optimiser = torch.optim.AdamW(net.parameters(), RATE, weight_decay=0.03, fused=True)
    for step in range(steps := int(steps)):
        size = SIZES[rng.choice(len(SIZES), p=[0.25, 0.2, 0.2, 0.2, 0.15])]
        inputs, labels = zip(*(scene(size, *material) for _ in range(BATCH)), strict=True)
        with torch.autocast("cpu", torch.bfloat16):
            heads = net(np.array(inputs))
        optimiser.param_groups[0]["lr"] = RATE * min(step / 300 + 0.01, 1, 2 * (1 - step / steps))
        optimiser.zero_grad()
        (loss := detection_loss(heads, labels)).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 5)
        optimiser.step()
        losses.append(loss.item())
        if (step + 1) % 1000 == 0 or step + 1 == steps:
            print(f"step {step + 1}: loss {np.mean(losses[-1000:]):.3f}", flush=True)
            net.save()


if __name__ == "__main__":
    main(*sys.argv[1:])
