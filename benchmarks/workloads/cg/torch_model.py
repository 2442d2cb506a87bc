import torch
from torch import Tensor


def value(style: set[str], k: Tensor, b: Tensor, target: Tensor, tolerance: Tensor) -> Tensor:
    u, r, p, rr = torch.zeros_like(b), b, b, b @ b
    goal = (tolerance**2 * rr).item()
    while rr.item() > goal:
        q = p - (k * torch.nn.functional.pad(p, (1, 1)).diff()).diff()
        alpha = rr / (p @ q)
        u, r = torch.addcmul(u, alpha, p), torch.addcmul(r, alpha, q, value=-1)
        previous, rr = rr, r @ r
        p = torch.addcmul(r, rr / previous, p)
    return (u - target).square().sum()
