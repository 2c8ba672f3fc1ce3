"""Tells a noun's lexicographer file (animal, food, act and 23 more) from its gloss.

    paramd &
    torchrun --nproc-per-node 2 text_classifier.py [ADDRESS]

The data is WordNet 3.0, Copyright 2006 by Princeton University, from Debian's wordnet-base.
"""

import re
import sys

import torch
from torch import nn

import paramd.torch


def read_glosses():
    """Returns (word ids, label) pairs for training, every tenth held out, and the word count."""
    with open("/usr/share/wordnet/data.noun", encoding="utf-8") as lines:
        entries = [line for line in lines if line[0].isdigit()]  # the licence is indented
    vocabulary, training, held_out = {}, [], []
    labels = [int(entry.split()[1]) - 3 for entry in entries]  # nouns are in files 3 to 28
    glosses = [re.findall(r"\w+", entry.split("| ", 1)[1].lower()) for entry in entries]
    for number, (words, label) in enumerate(zip(glosses, labels, strict=True), 1):
        if number % 10:
            training.append(([vocabulary.setdefault(w, len(vocabulary)) for w in words], label))
    for words, label in zip(glosses[9::10], labels[9::10], strict=True):
        held_out.append(([vocabulary[w] for w in words if w in vocabulary], label))
    return training, held_out, len(vocabulary)


def collate(examples):
    texts, labels = zip(*examples, strict=True)
    offsets = torch.tensor([0, *map(len, texts[:-1])]).cumsum(0)
    return torch.tensor([word for text in texts for word in text]), offsets, torch.tensor(labels)


class Classifier(nn.Module):
    def __init__(self, vocabulary_size):
        super().__init__()
        self.words = paramd.torch.EmbeddingBag(vocabulary_size, 64, init=paramd.Normal(0, 0.01))
        self.linear = nn.Linear(64, 26)

    def forward(self, words, offsets):
        return self.linear(self.words(words, offsets))


def main(address="127.0.0.1:7470"):
    training, held_out, vocabulary_size = read_glosses()
    model = Classifier(vocabulary_size)
    with paramd.torch.Worker(model, address) as worker:
        adam = torch.optim.Adam(model.parameters(), lr=0.01)
        optimizer = paramd.torch.Optimizer(worker, adam, lazy=True)
        share = training[worker.rank :: worker.size]
        batches = torch.utils.data.DataLoader(share, 256, shuffle=True, collate_fn=collate)
        for epoch in range(1, 4):
            for words, offsets, labels in batches:
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(words, offsets), labels)
                loss.backward()
                optimizer.step()
            print(f"worker {worker.rank}: epoch {epoch}, last loss {loss.item():.3f}")
        worker.barrier()
        if worker.rank == 0:
            words, offsets, labels = collate(held_out)
            with torch.no_grad():
                correct = model(words, offsets).argmax(1) == labels
            print(f"accuracy {correct.float().mean():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
