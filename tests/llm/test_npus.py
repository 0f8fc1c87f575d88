"""A language model on an NPU keeps its weights quantized, stores them once, and stays right."""

import pytest
import torch
import torch.nn.functional as F
import transformers as hf

import depute
from benchmarks.language import public_domain_text
from depute import llm

REPO = "distilbert/distilgpt2"


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["qualcomm", "mediatek"])
@torch.no_grad()
def test_distilgpt2(backend):
    # The check would decode as many tokens again on the emulator.
    program = llm.export(REPO, partitioners=[backend], quantize="16a8w", context=128, check=False)
    model = hf.AutoModelForCausalLM.from_pretrained(REPO)
    share = len(program.buffer) / (4 * model.num_parameters())
    ids = torch.tensor(hf.AutoTokenizer.from_pretrained(REPO)(public_domain_text()[:999]).input_ids)
    module, count = depute.load(program.buffer), 64
    steps = [module(ids[None, i : i + 1], torch.tensor([i])) for i in range(count)]
    decoded = torch.stack([torch.as_tensor(x).flatten() for x in steps])
    logits = decoded, model(ids[None, :count]).logits[0]
    ours, theirs = (F.cross_entropy(x, ids[1 : count + 1]).exp() for x in logits)
    print(f"{share:.2f} of the fp32 weights; perplexity {ours:.1f}, and {theirs:.1f} in fp32")
    assert share <= 0.35 and ours <= 1.1 * theirs and program.report.delegated_fraction > 0.9
