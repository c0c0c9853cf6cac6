"""Semantic search: with a small embedding function, and with the local model."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from eventstore import Embedder, EventStore, EventStoreError, InvalidInputError, Memory, MissingExtraError
from eventstore.store import log_of
from eventstore.tools.embedding import _REVISIONS, DEFAULT_MODEL, local_embedder
from support import cli, cli_json, drop_caches, run_python, samples

TOPICS = [{"dog", "puppy", "pet"}, {"tea", "coffee", "drink"}, {"oslo", "city"}]


class Topics:
    """A vector counts a text's words of each topic."""

    def __init__(self):
        self.texts = []

    def __call__(self, texts):
        self.texts += texts
        return [[sum(word in topic for word in text.lower().split()) for topic in TOPICS] for text in texts]


@pytest.fixture
def topics():
    return Topics()


@pytest.fixture
def memory(store, topics):
    return Memory(store, "users/alice", embedder=Embedder("topics", topics))


def found(memory, query, **options):
    return [hit.entry.value for hit in memory.search(query, **options)]


def test_meaning_finds_what_shares_no_word_and_words_still_count(memory):
    for key, text in enumerate(["a puppy", "a puppy in Oslo", "coffee", "serial X17", "dog"]):
        memory.put(str(key), text, grade="guess" if key == 1 else "stated")
    assert found(memory, "dog") == ["dog", "a puppy", "a puppy in Oslo"]
    assert found(memory, "x17") == ["serial X17"]
    assert found(memory, "pet", grade="guess") == ["a puppy in Oslo"]
    assert [hit.entry.value for hit in memory.similar("4")] == ["a puppy", "a puppy in Oslo"]
    assert "[recalled] 2: coffee" in memory.context(query="drink").text
    assert memory.record(memory.search("pet")).data["model"] == "topics"


def test_the_past_ranks_as_it_did_among_more_than_are_kept_as_close(store, memory):
    def fill(start):
        with memory.batch() as batch:
            for number in range(start, start + 400):
                batch.put(str(number % 500), "puppy " * (number % 17) + "tea " * (number % 23))

    fill(0)
    past = memory.at(None)
    hits = past.search("pet", None)
    assert 200 < len(hits) <= 256
    fill(400)
    assert memory.search("pet") != hits[:10]
    assert past.search("pet", None) == hits
    drop_caches(store)
    assert past.search("pet", None) == hits


def test_a_text_is_embedded_once_for_each_model_and_only_if_it_is_needed(path, topics):
    with EventStore(path) as store:
        memory = Memory(store, embedder=Embedder("topics", topics))
        memory.put("old", "never searched")
        memory.delete("old")
        memory.put("code", "expired", ttl=1e-6)
        memory.add_message(None)
        for number in range(40):
            memory.add_message(f"puppy {number}", author="Ann")
            memory.search("pet")
    assert [text for text in topics.texts if text != "pet"] == [f"puppy {number}" for number in range(40)]
    assert len(list(path.glob("*/caches/*/*/*/*"))) < 20
    with EventStore(path) as store:
        topics.texts.clear()
        assert Memory(store, embedder=Embedder("topics", topics)).at(10).search("pet")
        assert topics.texts == ["pet"]
        for model, embedded in ("topics", 1), ("another", 41):
            topics.texts.clear()
            assert len(Memory(store, embedder=Embedder(model, topics)).search("pet", None)) >= 40
            assert len(topics.texts) == embedded


def test_a_model_that_fails_midway_loses_no_vector_that_it_gave(store, topics):
    def failing(texts):
        if topics.texts:
            raise TimeoutError("the service is down")
        return topics(texts)

    with Memory(store).batch() as batch:
        for number in range(100):
            batch.put(str(number), "puppy")
    with pytest.raises(TimeoutError):
        Memory(store, embedder=Embedder("topics", failing)).search("pet")
    log_of(store).derived.clear()
    assert len(Memory(store, embedder=Embedder("topics", topics)).search("pet", None)) == 100
    assert len(topics.texts) == 101


def test_a_query_can_have_a_function_of_its_own(store, topics):
    memory = Memory(store, embedder=Embedder("topics", topics, embed_query=lambda _: [0, 0, 1]))
    memory.put("1", "Oslo")
    memory.put("2", "puppy")
    assert found(memory, "pet") == ["Oslo"]


@pytest.mark.parametrize("purge", [True, False])
def test_an_erased_entrys_vector_leaves_every_file(path, purge):
    telltale = (2400).to_bytes(2, "little") + (-3200).to_bytes(2, "little", signed=True)
    embedder = Embedder("fixed", lambda texts: [[3, -4] if "zebra" in text else [1, 0] for text in texts])

    def holders():
        return [file for file in path.glob("*/caches/*/*/*/*") if telltale in file.read_bytes()]

    with EventStore(path) as store:
        memory = Memory(store, embedder=embedder)
        memory.put("secret", "zebra")
        memory.put("other", "horse")
        assert (found(memory, "zebra"), len(holders())) == (["zebra", "horse"], 1)
        store.erase("default", key="secret", purge=purge)
        assert (found(memory, "zebra"), holders()) == (["horse"], [])


@pytest.mark.parametrize(
    ("embed", "message"),
    [
        (lambda texts: None, "must return vectors of numbers"),
        (lambda texts: [["a"]] * len(texts), "must return vectors of numbers"),
        (lambda texts: [1.0, 2.0], r"one vector per text.*shape \(2,\)"),
        (lambda texts: [[1.0]], "one vector per text"),
        (lambda texts: [[float("nan")]] * len(texts), "NaN"),
        (lambda texts: [[1.0] * len(texts)] * len(texts), "Give each model its own name"),
    ],
)
def test_a_models_bad_answer_is_refused_by_name(store, embed, message):
    memory = Memory(store, embedder=Embedder("odd", embed))
    memory.put("1", "tea")
    memory.put("2", "cake")
    with pytest.raises(InvalidInputError, match=f"'odd'.*{message}"):
        memory.search("tea")


def test_a_bare_function_is_refused_with_the_way_out(store, topics):
    with pytest.raises(InvalidInputError, match=r"Embedder\('my-model', function\)"):
        Memory(store, embedder=topics)


def test_keyword_search_loads_nothing_heavy_and_a_missing_extra_is_named(path, monkeypatch):
    code = """
        sys.modules["numpy"] = None
        memory = Memory(store := EventStore(path))
        memory.put("drink", "tea")
        print(len(memory.search("tea")))
        try:
            Memory(store, embedder=Embedder("m", list)).search("tea")
        except MissingExtraError as error:
            print(error)
    """
    count, refusal = run_python(code, path).splitlines()
    assert (count, "eventstore-memory[vectors]" in refusal) == ("1", True)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(MissingExtraError, match=r"eventstore-memory\[model\]"):
        local_embedder()


@pytest.fixture(scope="module")
def model():
    try:
        return local_embedder()
    except EventStoreError as error:
        if "from Hugging Face failed" not in str(error):
            raise
        pytest.skip(str(error))


def test_the_local_model_finds_by_meaning_and_embeds_a_text_alike_in_any_company(path, model):
    with EventStore(path) as store:
        memory = Memory(store, embedder=model)
        for key, text in enumerate(["I adopted a puppy", "The train leaves at nine", "Taxes are due " * 5000]):
            memory.put(str(key), text)
        assert found(memory, "does she own a dog?")[0] == "I adopted a puppy"
    assert model.embed(["tea"])[0].tolist() == model.embed(["a much longer text", "tea"])[1].tolist()
    assert cli_json("search", path, "railway", "--semantic")[0]["entry"]["key"] == "1"
    assert "Nothing in namespace 'default' matches" in cli("search", path, "railway", exit_code=1).stderr


def test_the_same_files_in_a_folder_are_the_same_model(model, tmp_path):
    from huggingface_hub import try_to_load_from_cache

    for file in ("onnx/model_quantized.onnx", "tokenizer.json"):
        with pytest.raises(InvalidInputError, match=r"needs tokenizer\.json and one of"):
            local_embedder(tmp_path)
        cached = try_to_load_from_cache(DEFAULT_MODEL, file, revision=_REVISIONS[DEFAULT_MODEL])
        shutil.copy(cached, tmp_path / Path(file).name)
    assert local_embedder(tmp_path).model == model.model
    (tmp_path / "model_quantized.onnx").write_bytes(b"not a model")
    with pytest.raises(InvalidInputError, match="cannot be loaded"):
        local_embedder(tmp_path)
    with pytest.raises(InvalidInputError, match="no folder"):
        local_embedder(tmp_path / "missing")


@pytest.mark.parametrize(
    ("semantic", "conversations", "floor"),
    [(False, "*", 75), pytest.param(True, "conv-26", 80, marks=pytest.mark.long)],
)
def test_recall_on_the_labelled_conversations(request, semantic, conversations, floor):
    """The model is slow, so it gets one conversation, with a floor that keywords alone do not reach there."""
    store, recalls = EventStore.in_memory(), []
    for file in sorted(samples("conversations").glob(f"{conversations}.jsonl")):
        memory = Memory(store, file.stem, embedder=request.getfixturevalue("model") if semantic else None)
        lines = {}
        for line, said in enumerate(map(json.loads, file.read_text().splitlines())):
            lines[memory.add_message(said.pop("content"), author=said.pop("name"), **said).seq] = line
        for asked in json.loads(file.with_suffix(".questions.json").read_text()):
            hits = {lines[hit.seq] for hit in memory.search(asked["question"])}
            recalls.append(len(hits.intersection(asked["evidence"])) / len(set(asked["evidence"])))
    assert 100 * sum(recalls) / len(recalls) >= floor


def test_telemetry_is_switched_off_before_onnxruntime_is_imported(path):
    code = """
        from eventstore.tools.embedding import local_embedder

        def watch(event, arguments):
            if event == "import" and arguments[0] == "onnxruntime":
                print(os.environ["ORT_DISABLE_TELEMETRY"], flush=True)
                os._exit(0)

        os.environ["ORT_DISABLE_TELEMETRY"] = "0"
        sys.addaudithook(watch)
        local_embedder()
    """
    assert run_python(code, path) == "1\n"


@pytest.mark.in_ram
@pytest.mark.parametrize("readonly", [False, True])
def test_vectors_are_held_for_live_entries_and_those_of_the_past_are_not_embedded_again(path, topics, readonly):
    with EventStore(path) as writer, EventStore(path, readonly=readonly) as store:
        memory, pasts = Memory(store, embedder=Embedder("topics", topics, lambda _: [1, 1, 1])), []
        for version in range(8):
            with Memory(writer).batch() as batch:
                for number in range(200):
                    batch.put(str(number), f"{'puppy ' * (number % 5)} {'tea ' * version}")
            pasts.append((past := memory.at(None), past.search("pet", None)))
        [cached] = (each for each in log_of(store).derived.values() if hasattr(each, "vectors"))
        assert len(cached.vectors["topics"]._rows) < 4 * 200
        topics.texts.clear()
        assert [past.search("pet", None) for past, _ in pasts] == [hits for _, hits in pasts]
        assert topics.texts == []
