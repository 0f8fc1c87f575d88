"""Export ResNet-50 with XNNPACK, and record eager PyTorch's output and time for comparison."""

import json
import logging
import sys
from pathlib import Path

import torch
from photograph import cropped, load_photograph, median_ms

import depute
from depute_xnnpack import XnnpackPartitioner


def main(folder: Path) -> None:
    # transformers imports torchao, which logs warnings about its GPU libraries.
    for name in ("torchao", "torch.utils._pytree"):
        logging.getLogger(name).setLevel(logging.ERROR)
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    image = torch.from_numpy(load_photograph())

    program = depute.export(model, (image,), partitioners=[XnnpackPartitioner()])
    folder.mkdir(parents=True, exist_ok=True)
    program.save(folder / "resnet50.pte")
    print(f"\n{program.report}\n")

    with torch.inference_mode():
        notes = {
            "labels": [model.config.id2label[index] for index in range(model.config.num_labels)],
            "logits": model(image).logits[0].tolist(),
            "ms": median_ms(lambda: model(image)),
            "threads": torch.get_num_threads(),
        }
    (folder / "pytorch.json").write_text(json.dumps(notes))
    # The C, C++ and Java programs in native/ read these files.
    (folder / "labels.txt").write_text("\n".join(notes["labels"]) + "\n", "utf-8")
    for name in ("cat.ppm", "cat.png"):
        cropped().save(folder / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
