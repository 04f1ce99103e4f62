"""What the jobs of `later_jobs` import, as a program imports its own utilities."""

import torch


def penalty(critic, data):
    data = data.detach().requires_grad_()
    return torch.autograd.grad(critic(data).sum(), data, create_graph=True)[0].sum()


class Meter:
    def rate(self, model):
        return sum(weight.numel() for weight in model.parameters()) / 1e6
