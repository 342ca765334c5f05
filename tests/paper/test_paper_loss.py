from dataclasses import replace

import numpy as np
import pytest
import torch

from birdsight.methods.graph_paper.dataset import Sample, has_enough, upright_joints
from birdsight.methods.graph_paper.loss import LossWeights, similarity_labels, total_loss
from birdsight.methods.graph_paper.model import FrozenBackbone, PaperModel, load_loconet
from birdsight.methods.graph_paper.propagation import Poses, Thresholds, register, similarities
from birdsight.methods.graph_paper.training import batch_loss, initial_model, pretrained_loconet
from birdsight.simulation.scene import skeletons

# Three cameras in a chain: the last shares nobody with the root.
CAMERA, PERSON = np.array([0, 1, 1, 2]), np.array([0, 0, 1, 1])
NOTHING = LossWeights(camera=0, appearance=0, consistency=0, subject=0)


def some_joints(seed, count):
    seen = skeletons(np.random.default_rng(seed), count)
    joints = upright_joints(seen.joints, seen.camera.lens, seen.camera.mount)
    return joints[has_enough(joints)], seen.direction[has_enough(joints)]


@pytest.fixture(scope="module")
def chain():
    true = Poses(CAMERA, np.complex64([-1, 1j])[PERSON], np.complex64([5j, 6 + 7j])[PERSON])
    world_from = np.array([(1, 0), (1j, 9 + 4j), (-1, 7 + 12j)], np.complex64)
    appearance = np.random.default_rng(0).integers(255, size=(2, 64, 32, 3), dtype=np.uint8)[PERSON]
    return Sample(some_joints(1, 40)[0][:4], appearance, PERSON, true, world_from, 2)


def loss_of(sample, direction, place_m, weights):
    similarity = similarities(torch.eye(2)[PERSON])
    found = register(Poses(CAMERA, direction, place_m), similarity.numpy(), Thresholds())
    assert found.edges == [(0, 1), (1, 2)]
    return total_loss(sample, 0, found, similarity, weights)


def test_each_pose_loss_is_its_distances_plus_its_wrapped_angles(chain):
    direction, place_m = (torch.tensor(each) for each in chain.on_own_floors())
    assert loss_of(chain, direction, place_m, LossWeights(appearance=0)) < 1e-5
    # The root sees its person 0.3 m aside, which moves two cameras and two people by as much.
    aside = place_m + torch.tensor([0.3, 0, 0, 0])
    assert loss_of(chain, direction, aside, replace(NOTHING, camera=1)) == pytest.approx(0.6, abs=1e-4)
    assert loss_of(chain, direction, aside, replace(NOTHING, subject=1)) == pytest.approx(0.6, abs=1e-4)
    # The last camera truly faces 180°: turning it either way about its person costs the same.
    for angle in (0.1, -0.1):
        turned = direction * torch.tensor([1, 1, 1, np.exp(1j * angle)], dtype=direction.dtype)
        expected = 0.1 + abs(place_m[3].item()) * 2 * np.sin(0.05)
        assert loss_of(chain, turned, place_m, replace(NOTHING, camera=1)) == pytest.approx(expected, abs=1e-4)


def test_consistency_is_each_sightings_distance_from_its_persons_mean(chain):
    poses = Poses(
        CAMERA, torch.tensor(chain.true.direction), torch.tensor(chain.true.place_m + np.complex64([0, 1, 0, 0]))
    )
    found = replace(register(chain.true, 1.0 * (PERSON[:, None] == PERSON), Thresholds()), poses=poses, edges=[])
    assert total_loss(chain, 0, found, torch.ones(4, 4), replace(NOTHING, consistency=1)) == pytest.approx(1)


def test_labels_are_high_for_the_near_the_aligned_and_the_same():
    poses = Poses(CAMERA[:3], torch.tensor([1, 1, -1 + 0j]), torch.tensor([0, 5, 10 + 0j]))
    labels = similarity_labels(poses, torch.eye(3, dtype=torch.bool), LossWeights())
    assert labels[0].tolist() == pytest.approx([1, 0.375, 0])


def test_the_last_cameras_error_reaches_every_link_of_its_chain(chain):
    direction, place_m = (torch.tensor(each * 1.1j, requires_grad=True) for each in chain.on_own_floors())
    found = register(Poses(CAMERA, direction.sgn(), place_m), 1.0 * (PERSON[:, None] == PERSON), Thresholds())
    found.root_from[2][1].abs().backward()
    assert (place_m.grad.abs() > 0).all()
    assert (direction.grad.abs() > 0).all()


def test_gradients_reach_every_layer_of_both_networks_and_a_whole_resnet_can_be_saved(chain, tiny_resnet, tmp_path):
    model = initial_model(load_loconet(), FrozenBackbone(tiny_resnet, whole=True), [chain], seed=0)
    model.thresholds = Thresholds(0.499)
    features = model.features(chain.appearance)
    assert register(chain.true, similarities(features), Thresholds(0.499)).edges == [(0, 1), (1, 2)]
    batch_loss(model, [chain], [0], LossWeights()).backward()
    for name, weights in model.networks.named_parameters():
        assert weights.grad.isfinite().all() and weights.grad.abs().sum() > 0, name
    model.save(tmp_path)
    again = PaperModel.load(tmp_path)
    assert again.backbone.crop_size == (128, 256)
    assert again.describe(chain.appearance) == pytest.approx(features, abs=1e-3)


def test_pretraining_learns_headings_and_its_seed_decides_the_weights():
    joints, direction = some_joints(99, 300)
    found = pretrained_loconet(0, 32, 100, lambda step: None)(torch.tensor(joints))[0].detach().numpy()
    assert abs(np.angle(found / direction, deg=True)).mean() < 30  # chance is 90°
    first, again, other = (pretrained_loconet(seed, 8, 2, lambda step: None).head.weight for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
