"""Transcribe English speech, without torch. Usage: transcribe.py FILE SOUND.wav"""

import json
import sys
import wave

import numpy as np

import depute

RATE = 16_000


def main(path: str, sound_path: str) -> None:
    with wave.open(sound_path) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (RATE, 1, 2):
            sys.exit(f"{sound_path} must be mono, with 16 bits at {RATE} Hz")
        sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(2**15)
    module = depute.load(path)
    [length] = module.meta("listen").inputs[0].shape or ()
    for start in range(0, len(sound), length):
        part = sound[start : start + length]
        module.call("listen", np.pad(part, (0, length - len(part))))
        # Create a new generator for each part, since the last one's KV cache is for other audio.
        print(depute.llm.load(module).generate(json.loads(module.call("get_prompt"))), end="")
    print()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (wave.Error, EOFError) as error:
        sys.exit(f"{sys.argv[2]} is not a whole WAV file of 16-bit samples: {error!r}")
    except (depute.Error, OSError) as error:
        sys.exit(f"transcribe.py: {error}")
