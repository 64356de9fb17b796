"""The two networks that let the steps of a plan inform one another."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

Tokens = Float[Tensor, "batch step width"]


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, max(1, width // 32), 2 * width, 0.0, batch_first=True, norm_first=True
                )
                for _ in range(layers)
            )
        )

    def forward(self, tokens: Tokens) -> Tokens:
        return self.layers(tokens)


class UNet(nn.Module):
    """Convolutions in time, at the full rate and at each of `layers` halvings."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.before, self.after = _Residual(width), _Residual(width)
        self.down = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.inner = UNet(width, layers - 1) if layers > 1 else _Residual(width)

    def forward(self, tokens: Tokens) -> Tokens:
        tokens = self.before(tokens)
        coarse = self.inner(self.down(tokens.mT).mT)
        return self.after(tokens + torch.repeat_interleave(coarse, 2, dim=1)[:, : tokens.shape[1]])


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # Each step is normalised by itself, since a clean one and a noisy one differ in size.
        self.norm, self.mix = nn.LayerNorm(width), nn.Conv1d(width, width, 3, padding=1)
        self.out = nn.Sequential(nn.SiLU(), nn.Linear(width, width))

    def forward(self, tokens: Tokens) -> Tokens:
        return tokens + self.out(self.mix(self.norm(tokens).mT).mT)


DENOISERS = {"transformer": Transformer, "unet": UNet}
