"""Exports the models that the tests of torch and examples/embed run, with PyTorch's answers.

    python export.py FOLDER [NAME...]
    GPUASYNC_TEST_MODELS=FOLDER go test ./torch ./examples/embed

The packages are for CUDA if there is a GPU; then also set GPUASYNC_TEST_DEVICE=cuda.
"""

import importlib.util
import json
import pathlib
import sys
import tempfile

import torch
from torch.export import Dim

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FOLDER = pathlib.Path(sys.argv[1])


class Function(torch.nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.Sequential(*layers)

    def forward(self, *inputs):
        return self.function(self.layers, *inputs)


def described(tensors):
    def values(t):
        return (torch.view_as_real(t.contiguous()) if t.is_complex() else t).double().flatten().tolist()

    return [{"Dtype": str(t.dtype).removeprefix("torch."), "Shape": list(t.shape), "Values": values(t.cpu())} for t in tensors]


def export(name, model, cases, sizes=None):
    """The first of cases is the example to export with."""
    model = model.to(DEVICE).eval()
    cases = [tuple(t.to(DEVICE) for t in inputs) for inputs in cases]
    answers = [{"Inputs": described(inputs), "Outputs": described(model(*(t.clone() for t in inputs)))} for inputs in cases]
    (FOLDER / f"{name}.json").write_text(json.dumps(answers))
    program = torch.export.export(model, cases[0], dynamic_shapes=sizes and (sizes,))
    torch._inductor.aoti_compile_and_package(program, package_path=str(FOLDER / f"{name}.pt2"))


def mixed():
    """Sizes that depend on each other, a scalar, an input changed in place, and outputs with gaps."""

    def function(layer, x, mask, pairs, scale, changed):
        y = layer(x) * mask[:, :, None] * scale
        return y, y.transpose(0, 1), y[:, :, 1], (pairs > 0).sum(), changed.add_(1)

    def case(rows, length):
        return torch.randn(rows, length, 8), torch.rand(rows, length) > 0.3, torch.randn(2 * rows), torch.randn(()), torch.randn(4)

    rows, length = Dim("rows", max=64), Dim("length")
    cases = [case(3, 5), case(3, 5), case(1, 1), case(64, 2), case(2, 300)]
    export("mixed", Function(function, torch.nn.Linear(8, 4)), cases, ({0: rows, 1: length}, {0: rows, 1: length}, {0: 2 * rows}, None, None))


def dtypes():
    names = "bool int8 uint8 int16 int32 int64 float16 bfloat16 float32 float64".split()
    case = [torch.tensor([[0, 1, 2], [100, 0, 7]]).to(getattr(torch, name)) for name in names]
    export("dtypes", Function(lambda _, *inputs: [(t + t).t() for t in inputs]), [case])


def selective():
    """Reads a count on the host, so it cannot be captured."""
    export("selective", Function(lambda _, x: [x[x > 0].sum()]), [[torch.randn(32)] for _ in range(3)])


def custom():
    @torch.library.custom_op("example::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    twice.register_fake(torch.empty_like)
    export("custom", Function(lambda _, x: [twice(x)]), [[torch.randn(4)]])


def uncompiled():
    layer = torch.nn.Linear(2, 2)
    torch.save(layer.state_dict(), FOLDER / "weights.pth")
    torch.export.save(torch.export.export(layer, (torch.randn(2),)), FOLDER / "uncompiled.pt2")


def encoder():
    """The example's own script, on a BERT that is small enough to compile quickly."""
    import transformers

    spec = importlib.util.spec_from_file_location("embed", pathlib.Path(__file__).parent / "../../examples/embed/export.py")
    embed = importlib.util.module_from_spec(spec)
    sys.modules["embed"] = embed
    spec.loader.exec_module(embed)
    small = transformers.BertConfig(vocab_size=100, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64)
    with tempfile.TemporaryDirectory() as saved:
        transformers.BertModel(small).save_pretrained(saved)
        embed.export(FOLDER, embed.Encoder(saved))


def wide():
    """Takes 64 KiB of scratch for each row of 32 bytes."""
    layers = torch.nn.Linear(8, 1 << 14), torch.nn.ReLU(), torch.nn.Linear(1 << 14, 8)
    export("wide", Function(lambda layers, x: [layers(x)], *layers), [[torch.randn(4, 8)]], ({0: Dim("rows")},))


def noisy():
    export("noisy", Function(lambda _, x: [x + torch.rand_like(x)]), [[torch.zeros(16)]])


def resnet18():
    import torchvision

    torch.backends.cudnn.allow_tf32 = False  # for the answers; the package runs with PyTorch's defaults
    cases = [[torch.randn(rows, 3, 224, 224)] for rows in (4, 1)]
    export("resnet18", Function(lambda net, x: [net(x)], torchvision.models.resnet18()), cases, ({0: Dim("rows", max=64)},))


MODELS = [mixed, dtypes, selective, custom, uncompiled, encoder] + ([wide, noisy, resnet18] if DEVICE == "cuda" else [])

FOLDER.mkdir(parents=True, exist_ok=True)
for make in MODELS:
    if make.__name__ in sys.argv[2:] or not sys.argv[2:]:
        torch.manual_seed(0)
        with torch.no_grad():
            make()
