"""Named as in general.py."""

import numpy
import pytest
import torch
from rings import Node

outputs = []


@pytest.fixture(scope="session")
def model():
    return torch.nn.Linear(4, 4)


def test_fine_training(model):
    model(torch.ones(4)).sum().backward()


def test_fine_meta_tensor():
    Node(torch.empty(1000, device="meta"))


def test_fine_view_of_an_older_tensor(model):
    Node(model.weight[0])


def test_fine_small_array():
    Node(numpy.ones(10))


def test_ring_one_element():
    Node(torch.ones(1))


def test_ring_array():
    Node([numpy.ones(50_000)[:1]])


def test_ring_shared_memory():
    Node(torch.ones(5000).share_memory_())


def test_ring_saved_for_backward(model):
    Node(model(torch.ones(300, 4)).tanh().sum().grad_fn)


class Box:
    pass


@pytest.mark.parametrize(("link", "size"), [("left", 1), ("left", 2), ("right", 3)])
def test_ring_again(link, size):
    box = Box()
    setattr(box, link, box)
    box.batch = torch.ones(size)


def test_fine_known_ring_whose_tensor_lives_on(model):
    box = Box()
    box.left = box
    model.batch = torch.ones(5)
    box.batch = model.batch[:1]


def test_kept_graph(model):
    outputs.append(model(torch.ones(300, 4)).sum())
