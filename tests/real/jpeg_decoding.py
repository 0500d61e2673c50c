"""Decode JPEG images with torchvision, which uses nvJPEG, on both sides of a disturbance."""

import sys

import torch
from digest import digest
from disturbance import disturb_torch
from torchvision.io import decode_jpeg, encode_jpeg

IMAGES, SIDE = 4, 256
# Decoders round and interpolate colours differently.
MEAN_TOLERANCE = 4


def gradient(number: int) -> torch.Tensor:
    across = torch.linspace(10 * number, 255, SIDE).expand(SIDE, SIDE)
    return torch.stack([across, across.T, 255 - across]).to(torch.uint8)


def check(images: list[torch.Tensor], files: list[torch.Tensor]) -> None:
    for number, (image, file) in enumerate(zip(images, files, strict=True)):
        seen = image.cpu()
        difference = (seen.float() - decode_jpeg(file).float()).abs().mean().item()
        if difference > MEAN_TOLERANCE:
            sys.exit(f"image {number}: expected what the CPU decodes, saw a mean difference of {difference}")
        print(f"image {number}: {digest(seen.numpy())}", flush=True)


def main() -> None:
    files = [encode_jpeg(gradient(number), quality=90) for number in range(IMAGES)]
    earlier = decode_jpeg(files, device="cuda")
    check(earlier, files)
    disturb_torch()
    check(earlier, files)  # If recovery was declined, the error comes again here and ends the script.
    files.reverse()
    check(decode_jpeg(files, device="cuda"), files)
    check([decode_jpeg(file, device="cuda") for file in files], files)


if __name__ == "__main__":
    main()
