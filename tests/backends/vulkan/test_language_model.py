"""A pretrained language model, with its layers and its cache on the device."""

import pytest

import depute


@pytest.mark.slow
def test_smollm2_in_4_bits_gives_a_sensible_reply():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    program = depute.llm.export(name, quantize="8da4w", partitioners=["vulkan"], check=False)
    assert len(program.report.partitions) == 1 and not program.report.fallbacks
    chat = depute.llm.load(program.buffer).chat()
    reply = str(chat.send("What is the capital of France?", max_tokens=8))
    print(reply)
    assert "capital of France is Paris" in reply
