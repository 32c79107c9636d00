"""Times the example's encoder in PyTorch on a GPU, in float16, eager and as a CUDA graph.

It is the baseline for BenchmarkService. One text is timed from pinned memory and back, as a
request is. Batches of 128 are ready on the GPU, and are not waited for one by one.
"""

import pathlib
import sys
import time

import torch

sys.path.insert(0, str(pathlib.Path(__file__).parent.parent))
from export import MAX_TOKENS, Encoder


def seconds_each(step, times):
    for _ in range(10):
        step()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(times):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / times


@torch.no_grad()
def measure(encoder, rows):
    host_ids = torch.randint(encoder.bert.config.vocab_size, (rows, MAX_TOKENS)).pin_memory()
    host_mask = torch.ones_like(host_ids).pin_memory()
    ids, mask = host_ids.cuda(), host_mask.cuda()
    host_vectors = encoder(ids, mask).cpu().pin_memory()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        vectors = encoder(ids, mask)

    def replay():
        graph.replay()
        return vectors

    for name, forward, times in ("eager", lambda: encoder(ids, mask), 100), ("graph", replay, 1000):

        def request():
            ids.copy_(host_ids, non_blocking=True)
            mask.copy_(host_mask, non_blocking=True)
            host_vectors.copy_(forward())

        if rows == 1:
            print(f"{name}, one text: {1e6 * seconds_each(request, times):.0f} µs")
        else:
            print(f"{name}, batches of {rows}: {rows / seconds_each(forward, times // 4):.0f} texts/s")


encoder = Encoder().to("cuda", torch.float16).eval()
measure(encoder, 1)
measure(encoder, 128)
