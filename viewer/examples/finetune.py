"""The run behind the page's example: a fine-tune with two faults for the findings to show."""

import torch
import torch._dynamo  # The optimizer would import it in mid-run, which takes seconds.
import torch.nn.functional as F
from torch import nn

import vramscope

WIDTH, CONTEXT, BATCH, VOCABULARY = 1024, 1024, 8, 32000
prompts = {}
history = []


class LanguageModel(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, batch_first=True)
            for _ in range(layers)
        )
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        hidden = self.embed(tokens)
        for block in self.blocks:
            hidden = block(hidden)
        return self.head(hidden), hidden


def load(name, layers):
    with torch.device("cuda"):
        model = LanguageModel(layers)
    vramscope.name_models({name: model})
    return model


def sample(rows):
    return torch.randint(VOCABULARY, (rows, CONTEXT), device="cuda")


def encode_prompts():
    encoder = load("encoder", layers=4)
    # Without no_grad(), the result keeps the encoder's weights alive through its graph.
    prompts["system"] = encoder(sample(1))[1]


def train(steps):
    model = load("model", layers=12)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        tokens = sample(BATCH)
        logits, hidden = model(tokens)
        with vramscope.tag("loss"):
            loss = F.cross_entropy(logits.flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        # A leak: this stays on the GPU.
        history.append(logits[:4].detach().half())
        del logits, hidden


encode_prompts()
vramscope.release("encoder")
train(steps=16)
