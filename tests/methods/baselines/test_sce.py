import torch
from helpers import close, same, simulate

from fedgeom.train.losses import symmetric_cross_entropy

LOGITS = torch.tensor([0.7, 0.2, 0.1]).log()


def loss(y, alpha=0.1, beta=1.0, logits=LOGITS):
    return symmetric_cross_entropy(logits, torch.tensor(y), alpha, beta)


def test_worked_losses():
    close([loss(0, 1, 0), loss(0, 0, 1), loss(0), loss(2)], [0.356675, 2.763102, 2.798770, 8.519565])


def test_worked_gradient():
    logits = LOGITS.clone().requires_grad_()
    loss(0, logits=logits).backward()
    close(logits.grad, [-1.964171, 1.309448, 0.654724])


def test_the_reverse_term_is_symmetric():
    for logits in (LOGITS, torch.tensor([3.0, -1.0, 0.5])):
        close(sum(loss(y, 0, 1, logits) for y in range(3)), 18.420681)


def test_without_the_reverse_term_it_is_fedavg_exactly():
    fedavg = simulate("fedavg").model
    assert same(simulate("sce", {"method.sce.alpha": 1, "method.sce.beta": 0}).model, fedavg)
    assert not same(simulate("sce").model, fedavg)
