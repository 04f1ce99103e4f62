"""Programs whose need follows from a number on the command line."""

import sys

kind, size = sys.argv[1], int(sys.argv[2])
print("the program's own output")
if kind == "broken" and size > 2:
    raise ValueError(f"{size} does not divide the data")

import torch  # noqa: E402
from savings_models import convnet, images, tokens, train, transformer  # noqa: E402

if kind == "batch":
    train(convnet(), images(size)[:, :, :32, :32].contiguous())
elif kind in ("loader", "slices"):
    data = torch.zeros(3000, 64)
    batches = torch.utils.data.DataLoader(data, size) if kind == "loader" else data.split(size)
    for batch in batches:
        batch.cuda() * 2
elif kind == "width":
    for batch in torch.utils.data.DataLoader(torch.zeros(4, 1), 2):
        batch.cuda().repeat(1, size << 20)
elif kind == "length":
    train(transformer(extra_axis=True), tokens(2, size))
else:
    kept = [torch.empty(300 << 20, dtype=torch.uint8, device="cuda")]
    # The value changes how many allocations there are, and not their sizes.
    kept += [torch.empty(50 << 20, dtype=torch.uint8, device="cuda") for _ in range(size)]
