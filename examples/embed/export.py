"""Exports a Hugging Face BERT as a text encoder, with some of its answers to check against.

    python export.py FOLDER [MODEL]

MODEL is a name or a folder for from_pretrained, such as sentence-transformers/all-MiniLM-L6-v2.
Without it the weights are seeded. The package is in float16 for CUDA, or with no GPU in float32
for the CPU.
"""

import json
import pathlib
import sys

import torch
import transformers

MAX_ROWS, MAX_TOKENS = 128, 128  # as in service.go
DEVICE, DTYPE = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)


class Encoder(torch.nn.Module):
    """Gives each row the mean of its tokens' states, scaled to length 1."""

    def __init__(self, name=None):
        super().__init__()
        torch.manual_seed(0)
        minilm = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
        self.bert = transformers.BertModel.from_pretrained(name) if name else transformers.BertModel(minilm)

    def forward(self, ids, mask):
        states = self.bert(input_ids=ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states.float() * mask[:, :, None]).sum(1))


@torch.no_grad()
def export(folder, encoder):
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = encoder.bert.config.vocab_size
    texts = [torch.randint(vocabulary, (1, n)) for n in (1, 7, 32, 33, 64, 100, MAX_TOKENS, MAX_TOKENS)]

    def answers(device, dtype):
        encoder.to(device, dtype).eval()
        return torch.cat([encoder(ids.to(device), torch.ones_like(ids, device=device)) for ids in texts]).cpu()

    exact = answers("cpu", torch.float32)
    own_error = (answers(DEVICE, DTYPE) - exact).abs().max().item()
    samples = [{"IDs": ids[0].tolist(), "Vector": vector.tolist()} for ids, vector in zip(texts, exact)]
    saved = {"Vocabulary": vocabulary, "Tolerance": max(2 * own_error, 1e-5), "Samples": samples}
    (folder / "encoder.json").write_text(json.dumps(saved))

    ids = torch.randint(vocabulary, (32, MAX_TOKENS), device=DEVICE)
    sizes = {0: torch.export.Dim("rows", max=MAX_ROWS), 1: torch.export.Dim("tokens", max=MAX_TOKENS)}
    program = torch.export.export(encoder, (ids, torch.ones_like(ids)), dynamic_shapes=(sizes, sizes))
    torch._inductor.aoti_compile_and_package(program, package_path=str(folder / "encoder.pt2"))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    export(pathlib.Path(sys.argv[1]), Encoder(*sys.argv[2:]))
