"""How well retrieve ranks, and how its time grows with the workspace.

python -m benchmarks.retrieval CRANFIELD_FOLDER [quality|growth]

The folder is a clone of github.com/oussbenk/cranfield-trec-dataset.
"""

import math
import random
import re
import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy

from perdure.plugins import Plugin
from perdure.runtime.workspace.terms import index_terms, query_terms
from tests.rig.processes import Process
from tests.rig.storage import Cluster, sql
from tests.rig.workspaces import Space, names

MINILM = {
    "provider": "local",
    "model": "Xenova/all-MiniLM-L6-v2",
    "file": "onnx/model_quantized.onnx",
}
RERANKER = {"provider": "local", "model": "cross-encoder/ms-marco-MiniLM-L6-v2", "timeout": 600}
SIZES = (10_000, 100_000)
plugin = Plugin()


@cache
def direction(word):
    return numpy.random.default_rng(list(word.encode())).standard_normal(128)


@plugin.embedder()
def projection(texts):
    """A real model would take an hour over 110,000 records, and adds the same to every query."""
    return [sum(map(direction, query_terms(text)), direction("")) for text in texts]


def read(folder):
    """Abstracts by id, queries, and for each query the ids that people judged relevant."""

    def fields(file, tag):
        found = re.findall(f"<{tag}>(.*?)</{tag}>", (folder / file).read_text(), re.S)
        return [" ".join(text.split()) for text in found]

    abstracts = dict(
        zip(*(fields("cran.all.1400.xml", tag) for tag in ("docno", "text")), strict=True)
    )
    queries = fields("cran.qry.xml", "title")
    relevant = [set() for _ in queries]
    for line in (folder / "cranqrel.trec.txt").read_text().splitlines():
        position, _, id, grade = line.split()
        if int(grade) > 0:
            relevant[int(position) - 1].add(id)
    return abstracts, queries, relevant


def loaded(stack, cluster, embedding, texts, rerank=None):
    config = {
        "retrieval": {"embedding": embedding, "rerank": rerank},
        "plugins": ["benchmarks.retrieval"],
    }
    config["models"] = {"unused": {}}  # or a local one would be started
    server = Process(
        config, cluster.new_database(), PYTHONPATH=Path.cwd(), PERDURE_LEASE_SECONDS=10
    )
    stack.callback(server.close)
    space, entries, began = Space(server.start().api), list(texts.items()), time.perf_counter()
    for start in range(0, len(entries), 1000):
        space.notes(dict(entries[start : start + 1000]))
    written = time.perf_counter() - began
    while space.summary()["unembedded"]:
        time.sleep(2)
    embedded = time.perf_counter() - began
    print(f"{len(texts):,} records: written in {written:.0f} s, embedded after {embedded:.0f} s")
    sql(server.database, "VACUUM ANALYZE")  # as autovacuum soon would
    return space


def top_ten(space, query, mode, rerank=False):
    budget = {"chars": 100_000}
    answer = space.post("retrieve", query=query, mode=mode, rerank=rerank, limit=20, budget=budget)
    assert answer["reranked"] == rerank, answer["notes"]
    return list(dict.fromkeys(names(answer)))[:10]


def quality(stack, cluster, abstracts, queries, relevant):
    space = loaded(stack, cluster, MINILM, abstracts, RERANKER)

    def gain(hits):
        return sum(hit / math.log2(rank + 2) for rank, hit in enumerate(hits[:10]))

    for way in (("keyword",), ("vector",), ("hybrid",), ("hybrid", True)):
        began = time.perf_counter()
        scores = [
            gain([id in wanted for id in top_ten(space, query, *way)]) / gain([1] * len(wanted))
            for query, wanted in zip(queries, relevant, strict=True)
        ]
        seconds = (time.perf_counter() - began) / len(queries)
        name = f"{way[0]}, reranked" if way[1:] else way[0]
        print(f"nDCG@10, {name}: {statistics.mean(scores):.3f}, {seconds:.2f} s", flush=True)


def growth(stack, cluster, abstracts, queries, _):
    """Records are three random sentences of the abstracts, so every word of a query is common."""
    sentences, draw = " ".join(abstracts.values()).split(" . "), random.Random(0)
    texts = [" . ".join(draw.sample(sentences, 3)) for _ in range(max(SIZES))]
    embedding = {"provider": "projection", "model": "128", "batch_size": 500, "min_similarity": 0}
    spaces = [
        loaded(stack, cluster, embedding, {str(n): texts[n] for n in range(size)}) for size in SIZES
    ]
    for mode in ("keyword", "hybrid"):
        rounds = [[timed(space, query, mode) for space in spaces] for query in queries * 2]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        print(f"{mode}: {small:.1f} ms and {large:.1f} ms: {large / small:.2f}")
    exhaustive = Exhaustive(texts)
    shares = [exhaustive.share(query, top_ten(spaces[-1], query, "keyword")) for query in queries]
    print(f"of the ten best by exhaustive BM25, found: {statistics.mean(shares):.3f}")


def timed(space, query, mode):
    began = time.perf_counter()
    answer = space.post("retrieve", query=query, mode=mode)
    assert (answer["mode"], answer["notes"], len(answer["items"])) == (mode, [], 10)
    return (time.perf_counter() - began) * 1000


class Exhaustive:
    def __init__(self, texts):
        self.postings, lengths = defaultdict(list), []
        for number, terms in enumerate(map(index_terms, texts)):
            lengths.append(terms.length)
            for term, count in terms.counts.items():
                self.postings[term].append((number, count))
        self.damping = 1.2 * (0.25 + 0.75 * numpy.array(lengths) / statistics.mean(lengths))

    def share(self, query, ids):
        scores = numpy.zeros(len(self.damping))
        for term, times in query_terms(query).items():
            if postings := self.postings[term]:
                numbers, counts = numpy.array(postings).T
                rarity = math.log(1 + (len(scores) - len(numbers) + 0.5) / (len(numbers) + 0.5))
                scores[numbers] += times * rarity * counts / (counts + self.damping[numbers])
        return sum(scores[int(id)] >= numpy.sort(scores)[-10] - 1e-9 for id in ids) / 10


def main(folder, *parts):
    collection = read(Path(folder))
    for part in parts or ("quality", "growth"):
        with ExitStack() as stack:
            stack.callback((cluster := Cluster()).close)
            {"quality": quality, "growth": growth}[part](stack, cluster, *collection)


if __name__ == "__main__":
    main(*sys.argv[1:])
