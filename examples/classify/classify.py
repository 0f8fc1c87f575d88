"""Classify a photograph with the exported model, in a process that never imports torch."""

import json
import sys
from pathlib import Path

import numpy as np
from photograph import load_photograph, median_ms

import depute


def main(folder: Path) -> None:
    pytorch = json.loads((folder / "pytorch.json").read_text())
    module = depute.load(folder / "resnet50.pte", threads=pytorch["threads"])
    image = load_photograph()

    (logits,) = module(image).logits
    shares = np.exp(logits - logits.max())
    print("scikit-image's photograph of a cat:")
    for index in np.argsort(-logits)[:5]:
        print(f"  {shares[index] / shares.sum():6.1%}  {pytorch['labels'][index]}")

    error = np.abs(logits - pytorch["logits"]).max() / np.abs(pytorch["logits"]).max()
    ms = median_ms(lambda: module.run(image))
    print(f"\ndepute         {ms:6.1f} ms on {pytorch['threads']} threads")
    print(
        f"eager PyTorch  {pytorch['ms']:6.1f} ms; the logits differ by {error:.1e} of the largest"
    )
    print(f"torch imported here: {'torch' in sys.modules}")
    if not error <= 1e-4 or "torch" in sys.modules:
        sys.exit("The demo failed: the answer must be PyTorch's, and must come without it.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
