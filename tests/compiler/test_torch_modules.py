"""PyTorch's own modules and functions that torch.export cannot capture without help."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import depute
from tests.helpers import toy
from tests.helpers.common import Fn, assert_close, assert_runs, snr_db

causal = nn.Transformer.generate_square_subsequent_mask


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_transformer_applies_the_mask_that_each_run_gives():
    def translate(self, source, target, mask):
        return self.net(source, target, src_mask=mask, tgt_mask=mask)

    model = Fn(translate, net=nn.Transformer(8, 2, 1, 1, 8, batch_first=True)).eval()
    masks = causal(5), torch.randn(5, 5), causal(5).t()
    runs = [(torch.randn(2, 5, 8), torch.randn(2, 5, 8), mask) for mask in masks]
    program = depute.export(model, runs[0], partitioners=["xnnpack"])
    for inputs in runs:
        # With gradients on, PyTorch skips the fast path, which reads a float mask as a bool one.
        assert_close(depute.load(program.buffer).run(*inputs), model(*inputs))


def packed(network, is_sorted=False, total_length=None):
    def encode(self, x, lengths, *state):
        sequence = pack_padded_sequence(x, lengths, True, enforce_sorted=is_sorted)
        sequence = sequence._replace(data=self.embed(sequence.data))
        output, last = self.network(sequence, *state)
        return pad_packed_sequence(output, True, -1.0, total_length), last

    return Fn(encode, network=network, embed=nn.Linear(3, 3)).eval()


def batches(*lengths, steps=7):
    return [(torch.randn(len(n), steps, 3), torch.tensor(n)) for n in lengths]


def test_a_packed_lstm_with_every_option():
    network = nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2)
    runs = batches([7, 3, 5], [2, 6, 1], [1, 1, 1])
    assert_runs(packed(network, total_length=9), *runs, partitioners=["xnnpack"])


def test_a_packed_gru_with_an_initial_state_and_a_short_total_length():
    runs = [(*run, torch.randn(2, 3, 4)) for run in batches([6, 3, 5], [2, 4, 1])]
    assert_runs(packed(nn.GRU(3, 4, bidirectional=True), total_length=6), *runs)


def test_a_packed_rnn_at_dynamic_sizes_checks_its_lengths():
    count = Dim("count", max=4)
    shapes = (({0: count, 1: Dim("steps", max=9)}, {0: count}),)
    runs = *batches([7, 5, 3]), *batches([8, 4, 4, 1], steps=9), *batches([1], steps=1)
    model = packed(nn.RNN(3, 4, nonlinearity="relu"), is_sorted=True)
    module = depute.load(assert_runs(model, *runs, dynamic_shapes=shapes, check=False).buffer)
    for lengths, message in ([2, 3], "decreasing"), ([3, 0], "from 1 to"), ([8, 2], "from 1 to"):
        with pytest.raises(depute.InputError, match=message):
            module.run(*batches(lengths)[0])


def test_a_packed_lstm_can_be_quantized():
    model, runs = packed(nn.LSTM(3, 4)), batches([7, 3, 5], [2, 6, 1])
    quantized = depute.quantize(model, runs[0], quantizer="xnnpack:int8", calibration=runs)
    module = depute.load(depute.export(quantized).buffer)
    assert snr_db(module.run(*runs[1])[2], model(*runs[1])[1][0]) > 25


def checked(result):
    torch._check(result.shape[0] <= 20)
    return result.exp()


def with_checked_sum(x, n):
    torch._check(n.sum().item() <= 20)
    return x.repeat_interleave(n, 0)


REPEATS = {
    "method": lambda x, n: checked(x.repeat_interleave(n, 0)),
    "flattened": lambda x, n: checked(torch.repeat_interleave(x[:2, :2], n)),
    "indices": lambda x, n: checked(x[torch.repeat_interleave(n)]),
    "one count": lambda x, n: checked(x.repeat_interleave(n[0], 0)),
    "an integer": lambda x, n: checked(x.repeat_interleave(n[0].item(), 0)),
    "clamped": lambda x, n: x.repeat_interleave((n * 1.5).clamp(max=4).round().long(), 0),
    "constant": lambda x, n: x.repeat_interleave(torch.tensor([1, 0, 2, 3]), 0),
    "checked sum": with_checked_sum,
}
COUNTS = [1, 2, 3, 1], [0, 0, 0, 0], [5, 0, 8, 7]


@pytest.mark.parametrize("name", REPEATS)
def test_repeat_interleave_with_a_bounded_total(name):
    runs = [(torch.randn(4, 3), torch.tensor(counts)) for counts in COUNTS]
    assert_runs(Fn(REPEATS[name]), *runs, partitioners=["xnnpack"])


def test_repeat_interleave_beyond_or_without_a_bound():
    inputs = torch.randn(4, 3), torch.tensor(COUNTS[0])
    with pytest.raises(depute.ExportError, match=r"(?s)torch._check.*clamp.*repeat_interleave\(n"):
        depute.export(Fn(lambda x, n: x.repeat_interleave(n, 0)), inputs)
    module = depute.load(depute.export(Fn(REPEATS["method"]), inputs).buffer)
    with pytest.raises(depute.InputError, match="at most 20"):
        module.run(inputs[0], torch.tensor([21, 0, 0, 0]))


def test_regions_with_autocast_on_and_off():
    def mixed(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = self.layer(x)
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                return low.float(), x @ x.t()

    model, x = Fn(mixed, layer=nn.Linear(8, 8)).eval(), torch.randn(4, 8)
    low, exact = depute.load(depute.export(model, (x,)).buffer).run(x)
    assert torch.equal(torch.from_numpy(low).bfloat16().float(), torch.from_numpy(low))
    assert snr_db(low, model(x)[0]) > 40
    assert_close([exact], x @ x.t())


def test_export_under_autocast():
    model, x = nn.Conv1d(3, 4, 3).eval(), torch.randn(1, 3, 9)
    with torch.autocast("cpu"):
        program, expected = depute.export(model, (x,), check=False), model(x)
    assert snr_db(depute.load(program.buffer).run(x)[0], expected) > 40


def test_complex_numbers_as_arguments():
    def turn(x):
        filled = torch.full_like(x, 2j, dtype=torch.complex64)
        return (x * 1j).imag, x.cos() + 1j * x.sin(), torch.where(x > 0, 1j, filled)

    assert_runs(Fn(turn), (torch.randn(3, 4),), partitioners=["xnnpack"])


def test_a_rule_is_not_given_a_complex_number():
    with toy.installed():
        program = assert_runs(Fn(lambda x: x * 1j), (torch.randn(3, 4),), partitioners=["toy"])
    assert "1j is a complex number" in program.report.fallbacks[0].reason


def test_log_mel_of_sound_and_silence():
    def log_mel(self, wave):
        spectrum = torch.stft(wave, 64, 16, 48, torch.hann_window(48), return_complex=True)
        level = (self.filters @ spectrum[..., :-1].abs().square()).clamp(min=1e-10).log10()
        return (torch.maximum(level, level.max() - 8) + 4) / 4

    runs = [(torch.randn(1, 400) * loudness,) for loudness in (0.3, 1e-4, 0)]
    assert_runs(Fn(log_mel, filters=torch.rand(10, 33)), *runs, partitioners=["xnnpack"])


def test_smooth_functions_on_large_values():
    def smooth(x):
        return F.softplus(x), F.mish(x), x.logsumexp(1), x.log_softmax(1), F.logsigmoid(x)

    runs = [(torch.randn(2, 32) * scale,) for scale in (1, 20, 200)]
    assert_runs(Fn(smooth), *runs, partitioners=["xnnpack"])


def test_rows_that_a_mask_of_the_least_float_hides_entirely():
    def attend(scores, keep):
        return (scores + (1 - keep.tril()) * torch.finfo(torch.float32).min).softmax(-1)

    keeps = [(torch.arange(6) >= start).float().expand(6, 6).clone() for start in (0, 3)]
    runs = [(torch.randn(6, 6), keep) for keep in keeps]
    assert_runs(Fn(attend), *runs, partitioners=["xnnpack"])
