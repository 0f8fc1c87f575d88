"""Generate from an image and token ids, without torch. Usage: answer.py FILE IMAGE.npy TOKEN..."""

import sys

import numpy as np

import depute


def main(path: str, image_path: str, *question: str) -> None:
    module = depute.load(path)
    patches = module.call("see", np.load(image_path))
    prompt = [module.call("get_image_token")] * len(patches) + [int(token) for token in question]
    print(depute.llm.load(module).generate(prompt, max_tokens=12))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (depute.Error, OSError, ValueError, EOFError) as error:
        sys.exit(f"answer.py: {error}")
