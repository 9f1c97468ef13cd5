import os
import tempfile

# Before the libraries read them: no test may reach a real Hub, or the user's caches.
_home = tempfile.TemporaryDirectory()
os.environ.update(HF_HOME=_home.name, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_XET="1", HF_UPDATE_DOWNLOAD_COUNTS="0")

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from tiny import KINDS, tiny_model, write_chats, write_encoder  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def model():
    return tiny_model()


@pytest.fixture(params=KINDS)
def any_model(request):
    return tiny_model(request.param)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-model")
    tiny_model().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def chats_file(tmp_path_factory):
    return write_chats(tmp_path_factory.mktemp("chats") / "chats.jsonl")


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def cached_encoders(tmp_path_factory):
    from sentence_encoders import write_cache

    return (cache := tmp_path_factory.mktemp("hub-cache")), *write_cache(cache)


@pytest.fixture
def hub_cache(monkeypatch):
    """A function that makes the process forget its sentence encoders, and look for them in another cache."""
    from arm_runtime.memory import sentences

    def use(folder):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder))
        sentences._fetch.cache_clear()

    yield use
    sentences._fetch.cache_clear()


@pytest.fixture
def encoders(cached_encoders, hub_cache):
    hub_cache(cached_encoders[0])
