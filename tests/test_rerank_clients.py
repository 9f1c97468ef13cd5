"""LangChain's and LlamaIndex's own clients. They pin an older `cohere`, so `.ci/installs` runs this file."""

import pytest
from servers import serving

import arm_runtime
from arm_runtime.server.service import Service

QUERY, TEXTS = "my laptop is slow", ["reinstall grub", "try htop", "unmute the speakers"]


@pytest.fixture(scope="module")
def served():
    """The clients' settings, and the two best texts with their scores."""
    model = arm_runtime.load()
    with serving(Service(model, {}), key="key") as port:
        settings = {"model": "any", "top_n": 2, "base_url": f"http://127.0.0.1:{port}"}
        yield settings, [(hit["text"], pytest.approx(hit["score"])) for hit in model.rank(QUERY, TEXTS, 2)]


def test_langchain(served):
    client = pytest.importorskip("langchain_cohere").CohereRerank(cohere_api_key="key", **served[0])
    from langchain_core.documents import Document

    found = client.compress_documents([Document(text) for text in TEXTS], QUERY)
    assert [(document.page_content, document.metadata["relevance_score"]) for document in found] == served[1]


def test_llama_index(served):
    client = pytest.importorskip("llama_index.postprocessor.cohere_rerank").CohereRerank(api_key="key", **served[0])
    from llama_index.core.schema import NodeWithScore, TextNode

    found = client.postprocess_nodes([NodeWithScore(node=TextNode(text=text)) for text in TEXTS], query_str=QUERY)
    assert [(node.text, node.score) for node in found] == served[1]
