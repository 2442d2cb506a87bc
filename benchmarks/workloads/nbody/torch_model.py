import torch
from torch import Tensor


def value(style: set[str], x: Tensor, v: Tensor, mass: Tensor, target: Tensor, softening: Tensor, pace: Tensor,
          end: Tensor) -> Tensor:
    floor = softening**2 + 1e6 * torch.eye(len(x), dtype=x.dtype)

    def gravity(x):  # One row per coordinate, so that kernels vectorise over the bodies.
        d = x[:, None] - x[:, :, None]
        r2 = d.square().sum(0) + floor
        return (r2.rsqrt() ** 3 * d) @ mass, r2.min().sqrt()

    t, x, v = torch.zeros_like(end), x.T.contiguous(), v.T.contiguous()
    a, closest = gravity(x)
    while t < end:
        h = torch.minimum(pace * closest, end - t)
        v = torch.addcmul(v, h, a, value=0.5)
        x = torch.addcmul(x, h, v)
        a, closest = gravity(x)
        t, v = t + h, torch.addcmul(v, h, a, value=0.5)
    return (x.T - target).square().mean()
