"""A retrieval workload of our own making, as a trace in Mooncake's format.

Each request holds one document and a new question. A topic's documents quote passages from one
pool. A reader stays with a topic for a few requests, and goes from a document to the one that it
links to, or to any other of the topic. Readers who wander go anywhere, which nothing predicts.
"""

import itertools
import json
import random
from pathlib import Path

TOPICS = 20
DOCUMENTS_PER_TOPIC = 5
PASSAGES_PER_TOPIC = 24
PASSAGES_PER_DOCUMENT = 16  # Each has 512 tokens, as the title does.
READERS = 8
REQUESTS_PER_VISIT = 5
LINK_CHANCE = 0.5
MEAN_PAUSE_S = 20
SPAN_S = 1800


def write_retrieval_trace(path: Path, seed: int, wander: bool) -> None:
    draw = random.Random(seed)
    ids = itertools.count()
    documents = []
    for _ in range(TOPICS):
        pool = list(itertools.islice(ids, PASSAGES_PER_TOPIC))
        for _ in range(DOCUMENTS_PER_TOPIC):
            documents.append([next(ids), *draw.sample(pool, PASSAGES_PER_DOCUMENT)])

    def after(document: int) -> int:
        if wander:
            return draw.randrange(len(documents))
        step = 1 if draw.random() < LINK_CHANCE else draw.randrange(2, DOCUMENTS_PER_TOPIC)
        return document - document % DOCUMENTS_PER_TOPIC + (document + step) % DOCUMENTS_PER_TOPIC

    rows = []
    for _ in range(READERS):
        time_s = 0.0
        while time_s < SPAN_S:
            session, document = next(ids), draw.randrange(len(documents))
            for _ in range(REQUESTS_PER_VISIT):
                time_s += draw.expovariate(1 / MEAN_PAUSE_S)
                row = {
                    "timestamp": round(time_s * 1000),
                    "input_length": len(documents[document]) * 512 + 100,
                    "output_length": 128,
                    "hash_ids": [*documents[document], next(ids)],
                    "session_id": session,
                }
                if time_s < SPAN_S:
                    rows.append(json.dumps(row))
                document = after(document)
    path.write_text("\n".join(rows) + "\n")
